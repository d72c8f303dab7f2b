// The five steps: the actions that each one's controls send, and how each renders the state.

import { downloadFile, sendAction, state } from "./api.js";
import { $, createElement, detectChange, formatAngle, positionOverlay, queryAll, setResult, setText } from "./dom.js";

const getCheckResult = (subject) => state.verdict.findings.find((check) => check.subject === subject);
export const isMeasured = (subject) => getCheckResult(subject).grade !== "absent";

function renderNextButton(selector, isDone, nextStep) {
  setText(selector, isDone ? `Next: ${nextStep}` : "Skip this step");
  $(selector).classList.toggle("skip", !isDone);
}

// 1. Board

const DEFAULT_BOARDS = {
  charuco: { columns: 7, rows: 5, square_mm: 35 },
  chessboard: { columns: 9, rows: 6, square_mm: 25 },
};
const boardForm = $("#board-form");

function fillBoardForm(values) {
  for (const [name, value] of Object.entries(values)) if (boardForm[name]) boardForm[name].value = value;
}

function sendBoard() {
  const { kind, columns, rows, square_mm, dictionary } = Object.fromEntries(new FormData(boardForm));
  return sendAction("board", { name: `${kind}:${columns}x${rows}`, square_mm: Number(square_mm), dictionary });
}

boardForm.onchange = ({ target }) => {
  if (target.name === "kind") fillBoardForm(DEFAULT_BOARDS[target.value]);
  if (target.name !== "paper" && boardForm.reportValidity()) sendBoard();
};

boardForm.onsubmit = async (event) => {
  event.preventDefault();
  if (await sendBoard()) downloadFile(`/board.pdf?paper=${boardForm.paper.value}`, `${state.board.kind}.pdf`);
};

function renderBoardStep() {
  const isEditing = document.activeElement.matches("#board-form .fields input");
  if (!isEditing && detectChange("board", state.board)) fillBoardForm(state.board);
  const countedUnit = state.board.kind === "charuco" ? "Squares" : "Inner corners";
  setText("#columns-label", `${countedUnit} across`);
  setText("#rows-label", `${countedUnit} down`);
  $("#markers").hidden = state.board.kind !== "charuco";
}

// 2. Lens

$("#capture").onclick = () => sendAction("capture");

function renderCoverageMap({ grid: [columnCount], cells: viewCounts, in_reach: trackableIndices }) {
  if (!$("#cells").children.length) {
    $("#cells").style.gridTemplateColumns = `repeat(${columnCount}, 1fr)`;
    $("#cells").append(...viewCounts.map(() => createElement("i")));
  }
  queryAll("#cells i").forEach((cell, index) => {
    cell.className = viewCounts[index] ? "covered" : trackableIndices.includes(index) ? "" : "untrackable";
  });
}

function renderLensGoals({ views, rejected, coverage, goals, quality }) {
  const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;
  const buildUncertaintyRow = (key, unit) => {
    if (!quality) return { text: "not known yet", progress: 0 };
    const text = `${quality[key].toFixed(2)}${unit}, goal ${goals[key]}${unit}`;
    return { text, progress: goals[key] / (quality[key] || 1e-3) };
  };
  const rows = [
    { text: `${views - rejected}, goal ${goals.views}`, progress: (views - rejected) / goals.views },
    { text: `${formatPercent(coverage)}, goal ${formatPercent(goals.coverage)}`, progress: coverage / goals.coverage },
    buildUncertaintyRow("uncertainty_deg", "°"),
    buildUncertaintyRow("focal_uncertainty_percent", "%"),
  ];
  queryAll("#goals label").forEach((label, index) => {
    label.querySelector("output").value = rows[index].text;
    label.querySelector("progress").value = Math.min(1, rows[index].progress);
  });
}

function renderLensStep() {
  const { views, quality, model, rejected, problem, solving, finished } = state.lens;
  renderLensGoals(state.lens);
  renderCoverageMap(state.lens);
  const rejectedText = rejected ? ` Views rejected: ${rejected}.` : "";
  const fitText = quality && `The ${model} model fits to ${quality.rms_px.toFixed(2)} px.${rejectedText}`;
  const existingLensText =
    !views && isMeasured("Lens") && "This camera already has a lens calibration. Skip this step to keep it.";
  const lines = [
    finished && "Done: the lens is well determined.",
    fitText || problem || existingLensText || (solving && "Solving…"),
  ];
  setResult("#lens-result", lines, finished ? "good" : problem ? "fair" : "");
  $("[data-clear=lens]").disabled = !views;
  renderNextButton("#after-lens", Boolean(quality), "mount");
}

// 3. Mount

const stage = $("#stage");
let dragStart;

export function setDrawing(isEnabled) {
  stage.classList.toggle("drawing", isEnabled);
  $("#draw").ariaPressed = String(isEnabled);
  dragStart = undefined;
}

export const isDrawing = () => stage.classList.contains("drawing");
export const isDragging = () => Boolean(dragStart);

/** Returns the x and y of a pointer event as fractions of the frame, clamped to the range 0 to 1. */
function getPointerPosition({ clientX, clientY }) {
  const { left, top, width, height } = stage.getBoundingClientRect();
  const fractions = [(clientX - left) / width, (clientY - top) / height];
  return fractions.map((fraction) => Number(Math.min(1, Math.max(0, fraction)).toFixed(3)));
}

function getDraggedBox(event) {
  const [x0, y0] = dragStart;
  const [x1, y1] = getPointerPosition(event);
  return [Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1), Math.max(y0, y1)];
}

stage.onpointerdown = (event) => {
  if (!isDrawing()) return;
  stage.setPointerCapture(event.pointerId);
  dragStart = getPointerPosition(event);
};
stage.onpointermove = (event) => dragStart && positionOverlay("#region", getDraggedBox(event));
stage.onpointercancel = () => setDrawing(false);
stage.onpointerup = (event) => {
  if (!dragStart) return;
  sendAction("driver", { side: state.driver.side, region: getDraggedBox(event) });
  setDrawing(false);
};
$("#draw").onclick = () => setDrawing(!isDrawing());
$("#sides").onchange = ({ target }) => sendAction("driver", { side: target.value });
for (const button of queryAll("[data-measure]")) {
  button.onclick = () => sendAction("measure", { purpose: button.dataset.measure, wait_s: 3 });
}

function renderMountStep() {
  if (detectChange("side", state.driver?.side ?? null)) {
    for (const input of queryAll("#sides input")) input.checked = input.value === state.driver?.side;
  }
  $("#draw").disabled = !state.driver;
  for (const button of queryAll("[data-measure]")) button.disabled = Boolean(state.measuring);
  $("[data-clear=mount]").hidden = !state.mount_measured;
  const { text, grade } = getCheckResult("Mount");
  if (state.mount) setResult("#mount-result", [text], grade);
  else setResult("#mount-result", state.notes.filter((note) => note.includes("mount")), "fair");
  renderNextButton("#after-mount", Boolean(state.mount || state.driver), "correction");
}

// 4. Correction

// The [yaw, pitch] targets. Alternate rows are reversed, so that each head movement is short, and the first ten targets
// already span both axes. `0 - yawDeg` avoids a negative zero.
const PLANNED_TARGETS_DEG = [0, 15, -15, 8, -8].flatMap((pitchDeg, rowIndex) =>
  [-40, -20, 0, 20, 40].map((yawDeg) => [rowIndex % 2 ? 0 - yawDeg : yawDeg, pitchDeg]),
);
const RECOMMENDED_SAMPLE_COUNT = 20;
const MARK_DISTANCE_CM = 50;
const MAX_MARK_YAW_RAD = 1.3;
const sampleForm = $("#sample-form");
const readNumbers = (...names) => names.map((name) => sampleForm[name].valueAsNumber);
const isTargetGivenByAngles = () => sampleForm.target_kind.value === "angles";

/** Describes where to put a mark for the form's angles. Returns "" if they are missing or too far to the side. */
function describeMarkPosition() {
  const [yawRad, pitchRad] = readNumbers("yaw", "pitch").map((angleDeg) => (angleDeg * Math.PI) / 180);
  const leftCm = Math.round(MARK_DISTANCE_CM * Math.tan(yawRad));
  const upCm = Math.round((MARK_DISTANCE_CM * Math.tan(pitchRad)) / Math.cos(yawRad));
  if (Number.isNaN(upCm) || Math.abs(yawRad) >= MAX_MARK_YAW_RAD) return "";
  const offsets = [
    `${MARK_DISTANCE_CM} cm ahead of the eyes`,
    leftCm && `${Math.abs(leftCm)} cm to the ${leftCm > 0 ? "left" : "right"}`,
    upCm && `${Math.abs(upCm)} cm ${upCm > 0 ? "up" : "down"}`,
  ];
  return `That is a mark ${offsets.filter(Boolean).join(", ")}.`;
}

function renderTargetFields() {
  const byAngles = isTargetGivenByAngles();
  Object.assign($("#by-angles"), { hidden: !byAngles, disabled: !byAngles });
  Object.assign($("#by-position"), { hidden: byAngles, disabled: byAngles });
  const positionHelp = "Measure from between the eyes. Right and down are negative.";
  setText("#target-help", byAngles ? describeMarkPosition() : positionHelp);
}

function setTarget(yawDeg, pitchDeg) {
  sampleForm.yaw.value = yawDeg;
  sampleForm.pitch.value = pitchDeg;
  sampleForm.label.value = "";
  renderTargetFields();
}

function takeSample(target) {
  sendAction("measure", { purpose: "sample", wait_s: Number(sampleForm.wait_s.value), ...target });
}

sampleForm.oninput = renderTargetFields;
sampleForm.onsubmit = (event) => {
  event.preventDefault();
  const coordinates = isTargetGivenByAngles()
    ? { angles_deg: readNumbers("yaw", "pitch") }
    : { position_cm: readNumbers("forward", "left", "up") };
  takeSample({ name: sampleForm.label.value, ...coordinates });
};

function createSampleRow({ name, yaw_deg, pitch_deg }, index) {
  const anglesText = `${formatAngle(yaw_deg, "left", "right")}, ${formatAngle(pitch_deg, "up", "down")}`;
  return createElement(
    "li",
    {},
    createElement("span", {}, `${index + 1}. ${name ? `${name}: ` : ""}${anglesText}`),
    createElement("button", { onclick: () => takeSample({ name, angles_deg: [yaw_deg, pitch_deg] }) }, "Repeat"),
    createElement("button", { onclick: () => sendAction("remove", { sample: index }) }, "Remove"),
  );
}

function renderCorrectionStep() {
  const { samples, fit } = state;
  if (detectChange("samples", samples)) {
    $("#samples").replaceChildren(...samples.map(createSampleRow));
    const nextTargetDeg = PLANNED_TARGETS_DEG.find(
      ([yawDeg, pitchDeg]) => !samples.some((sample) => sample.yaw_deg === yawDeg && sample.pitch_deg === pitchDeg),
    );
    setTarget(...(nextTargetDeg ?? PLANNED_TARGETS_DEG[0]));
  }
  const sampleNumber = samples.length + 1;
  const totalText = sampleNumber <= RECOMMENDED_SAMPLE_COUNT ? ` of ${RECOMMENDED_SAMPLE_COUNT}` : "";
  setText("#take-sample", `Take sample ${sampleNumber}${totalText}`);
  $("#take-sample").disabled = Boolean(state.measuring);
  $("#sample-list").hidden = !samples.length;
  setText("#sample-list summary", `Samples taken: ${samples.length}`);
  const hasFit = fit.axes.length > 0;
  const exclusionNotes = state.notes.filter((note) => note.includes("excluded"));
  const lines = samples.length ? [...exclusionNotes, ...fit.axes, fit.refusal] : [];
  setResult("#fit", lines, !hasFit ? "" : fit.refusal ? "fair" : "good");
  $("#plot").hidden = !hasFit;
  if (hasFit && detectChange("plot", [state.revision, fit])) $("#plot").src = `/plot.svg?${Date.now()}`;
  renderNextButton("#after-correction", hasFit, "check");
}

// 5. Check

$("#save").onclick = () => sendAction("save");

function createCheckRow({ subject, grade, text }) {
  const badge = createElement("span", { className: grade }, grade === "absent" ? "skipped" : grade);
  return createElement("li", {}, createElement("b", {}, subject), badge, createElement("p", {}, text));
}

function renderCheckStep() {
  const { verdict: assessment, notes, file } = state;
  const direction = state.in_vehicle ? "straight ahead" : "parallel to the camera’s axis";
  setText("#how-to-check", `Face ${direction}: the live angles should be near zero. Then aim at a target or two.`);
  setResult("#assessment", [assessment.text], assessment.grade);
  if (detectChange("checks", assessment.findings)) {
    $("#checks").replaceChildren(...assessment.findings.map(createCheckRow));
  }
  setResult("#notes", notes, "fair");
  const savedLines = [
    `Saved as ${file.path}`,
    file.previous && `The previous profile is ${file.previous}`,
    "You can close this page and stop the wizard.",
  ];
  setResult("#saved", file.saved ? savedLines : [`It will be saved as ${file.path}`], file.saved ? "good" : "");
  $("#save").disabled = file.saved;
  setText("#save", file.saved ? "Saved" : "Save the profile");
}

export const STEP_RENDERERS = {
  board: renderBoardStep,
  lens: renderLensStep,
  mount: renderMountStep,
  correction: renderCorrectionStep,
  check: renderCheckStep,
};
