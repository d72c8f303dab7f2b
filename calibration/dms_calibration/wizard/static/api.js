// The client of the wizard's HTTP routes. The device holds all the state, so a page reload loses nothing.

import { $, showToast } from "./dom.js";

const DISCONNECTED_MESSAGE =
  "The device is not responding. No capture is lost: this page continues when the wizard runs again.";
const REQUEST_TIMEOUT_MS = 30000;
const STATE_INTERVAL_MS = 150;
const FRAME_INTERVAL_MS = 70;
const RETRY_INTERVAL_MS = 1000;

export let state;
let onState;
let onFault;
let pendingAction = Promise.resolve();
let actionCount = 0;

async function sendRequest(path, options) {
  const response = await fetch(path, { ...options, signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) }).catch(() => {
    throw new Error(DISCONNECTED_MESSAGE);
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

/** Sends `action` after any earlier actions, and resolves to whether the server accepted it. */
export function sendAction(action, values = {}) {
  const options = {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ action, ...values }),
  };
  actionCount += 1;
  pendingAction = pendingAction.then(async () => {
    try {
      state = await (await sendRequest("/state", options)).json();
      onState();
      return true;
    } catch (error) {
      showToast(error.message, false);
      return false;
    }
  });
  return pendingAction;
}

export async function downloadFile(path, filename) {
  try {
    const href = URL.createObjectURL(await (await sendRequest(path)).blob());
    Object.assign(document.createElement("a"), { href, download: filename }).click();
  } catch (error) {
    showToast(error.message, false);
  }
}

async function refreshState() {
  const previousActionCount = actionCount;
  await pendingAction;
  const polledState = await (await sendRequest("/state")).json();
  // If an action was sent meanwhile, `polledState` may be older than that action's response.
  if (actionCount !== previousActionCount) return;
  state = polledState;
  onState();
}

async function refreshFrame() {
  const image = $("#frame");
  const blob = await (await sendRequest("/frame.jpg")).blob();
  const previousUrl = image.src;
  if (blob.size) image.src = URL.createObjectURL(blob);
  else image.removeAttribute("src");
  await image.decode().catch(() => {});
  URL.revokeObjectURL(previousUrl);
}

async function runPollLoop(refresh, intervalMs) {
  for (;;) {
    let hasFailed = false;
    if (!document.hidden) {
      await refresh().catch((error) => {
        hasFailed = true;
        onFault(error.message);
      });
    }
    await new Promise((resolve) => setTimeout(resolve, hasFailed ? RETRY_INTERVAL_MS : intervalMs));
  }
}

/** Calls `stateHandler` after each update of `state`, and `faultHandler` with the message of each failed poll. */
export function startPolling(stateHandler, faultHandler) {
  onState = stateHandler;
  onFault = faultHandler;
  runPollLoop(refreshState, STATE_INTERVAL_MS);
  runPollLoop(refreshFrame, FRAME_INTERVAL_MS);
}
