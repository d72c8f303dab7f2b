// DOM helpers. Text is always inserted as text nodes, never as HTML.

export const $ = (selector) => document.querySelector(selector);
export const queryAll = (selector) => [...document.querySelectorAll(selector)];
export const capitalize = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const renderedValues = new Map();

/**
 * Stores `value` under `key`, and returns whether it differs from the previous value.
 * Callers skip unchanged elements, because rebuilding one would lose its clicks and focus.
 */
export function detectChange(key, value) {
  const json = JSON.stringify(value);
  const hasChanged = renderedValues.get(key) !== json;
  renderedValues.set(key, json);
  return hasChanged;
}

export function setText(selector, text) {
  if ($(selector).textContent !== text) $(selector).textContent = text;
}

/** Shows the non-empty `lines` in a result box that is styled for `grade`. */
export function setResult(selector, lines, grade = "") {
  if (!detectChange(selector, [lines, grade])) return;
  $(selector).className = `result ${grade}`;
  $(selector).replaceChildren(...lines.filter(Boolean).map((line) => createElement("span", {}, capitalize(line))));
}

/** Positions an overlay at `box`, which is x0, y0, x1, y1 as fractions of the frame. A falsy `box` hides it. */
export function positionOverlay(selector, box) {
  $(selector).hidden = !box;
  if (!box) return;
  const [x0, y0, x1, y1] = box.map((fraction) => 100 * fraction);
  Object.assign($(selector).style, { left: `${x0}%`, top: `${y0}%`, width: `${x1 - x0}%`, height: `${y1 - y0}%` });
}

/** Formats `angleDeg` with the label for its sign, such as "12° left". */
export function formatAngle(angleDeg, positiveLabel, negativeLabel) {
  const roundedDeg = Math.round(Math.abs(angleDeg));
  return roundedDeg ? `${roundedDeg}° ${angleDeg > 0 ? positiveLabel : negativeLabel}` : "0°";
}

let toastTimer;
let audioContext;

export function showToast(text, isSuccess) {
  Object.assign($("#toast"), { textContent: capitalize(text), className: isSuccess ? "" : "failed", hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("#toast").hidden = true), isSuccess ? 1200 : 7000);
}

/** Signals a result by sound, because a user who is aiming their head cannot watch the screen. */
export function playBeep(isSuccess) {
  if (!audioContext) return;
  const oscillator = new OscillatorNode(audioContext, { frequency: isSuccess ? 880 : 220 });
  oscillator.connect(new GainNode(audioContext, { gain: 0.15 })).connect(audioContext.destination);
  oscillator.start();
  oscillator.stop(audioContext.currentTime + (isSuccess ? 0.12 : 0.4));
}

// A browser allows sound only after a click.
addEventListener("click", () => (audioContext ??= new AudioContext()));
