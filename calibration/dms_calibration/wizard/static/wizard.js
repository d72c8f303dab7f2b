// The parts that all steps share: the navigation, the live frame's overlays, and notices.

import { sendAction, startPolling, state } from "./api.js";
import {
  $, capitalize, detectChange, formatAngle, playBeep, positionOverlay, queryAll, setText, showToast,
} from "./dom.js";
import { isDragging, isDrawing, isMeasured, setDrawing, STEP_RENDERERS } from "./steps.js";

// The labels of positive and negative yaw, pitch and roll.
const DIRECTION_LABELS = [["left", "right"], ["up", "down"], ["right", "left"]];
const DISCARD_DESCRIPTIONS = { lens: "every captured view", mount: "the measured mount", correction: "every sample" };
let lastNoticeNumber;

for (const button of queryAll("[data-go]")) button.onclick = () => sendAction("go", { step: button.dataset.go });
for (const button of queryAll("[data-clear]")) {
  const step = button.dataset.clear;
  button.onclick = () => confirm(`Discard ${DISCARD_DESCRIPTIONS[step]}?`) && sendAction("clear", { step });
}
$("#cancel").onclick = () => sendAction("cancel");

function renderFault(text) {
  $("#fault").hidden = !text;
  setText("#fault", capitalize(text));
}

function renderNavigation() {
  if (detectChange("step", state.step)) {
    for (const element of queryAll("[data-step]")) {
      element.hidden = !element.dataset.step.split(" ").includes(state.step);
    }
    setDrawing(false);
    scrollTo(0, 0);
  }
  const isStepDone = {
    board: state.lens.views > 0,
    lens: isMeasured("Lens"),
    mount: isMeasured("Mount"),
    correction: isMeasured("Correction"),
    check: state.file.saved,
  };
  for (const button of queryAll("nav button")) {
    button.ariaCurrent = button.dataset.go === state.step ? "step" : null;
    button.classList.toggle("done", isStepDone[button.dataset.go]);
  }
}

function renderLiveView() {
  const { camera, hint, measuring, angles_deg, driver, step } = state;
  const [widthPx, heightPx] = camera.size_px;
  setText("#camera", `${camera.name} · ${widthPx}×${heightPx}`);
  $("#stage").style.setProperty("--aspect", widthPx / heightPx);

  const column = hint.zone % 3;
  const row = Math.floor(hint.zone / 3);
  positionOverlay("#zone", hint.zone !== null && [column / 3, row / 3, (column + 1) / 3, (row + 1) / 3]);
  if (!isDragging()) positionOverlay("#region", step !== "board" && step !== "lens" && driver?.region);

  const isWaiting = measuring?.wait_s > 0;
  $("#countdown").hidden = !isWaiting;
  $("#cancel").hidden = !measuring;
  if (isWaiting) setText("#countdown", String(Math.ceil(measuring.wait_s)));
  const hintText = isDrawing() ? "Drag across the image" : isWaiting ? "Get ready" : capitalize(hint.text);
  setText("#hint", hintText || `The head’s angles, relative to the ${state.in_vehicle ? "vehicle" : "camera"}`);
  $("#hint").classList.toggle("muted", !hintText);
  queryAll("#angles dd").forEach((cell, axisIndex) => {
    cell.textContent = angles_deg ? formatAngle(angles_deg[axisIndex], ...DIRECTION_LABELS[axisIndex]) : "–";
  });
}

function renderNotice() {
  const { number, text, ok } = state.notice;
  if (lastNoticeNumber !== undefined && number !== lastNoticeNumber && text) {
    showToast(text, ok);
    playBeep(ok);
  }
  lastNoticeNumber = number;
}

startPolling(() => {
  renderFault(state.camera.fault);
  renderNavigation();
  renderLiveView();
  renderNotice();
  STEP_RENDERERS[state.step]();
}, renderFault);
