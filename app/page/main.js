import { ApiError, fetchJson, setApiKey } from "./api.js";
import { renderModelCard } from "./card.js";
import { renderCoverage } from "./coverage.js";
import { createElement, getElement, setChildren } from "./dom.js";
import { renderAttention, renderExplanation } from "./explanation.js";
import { formatLabel, formatPercentage } from "./format.js";
import { isWithheld, renderRisks, renderWarnings } from "./risks.js";
import { removeEntries, renderTimeline } from "./timeline.js";

let card = null;
// The state of the displayed patient. A response for any other state is stale, and is discarded.
let currentState = null;

async function runAction(action) {
  setChildren("error");
  try {
    await action();
  } catch (error) {
    renderError(error);
  }
}

function renderError(error) {
  setChildren("status");
  if (error.status === 401) {
    getElement("key-form").hidden = false;
    getElement("key").focus();
  }
  const fieldErrors = error.errors?.length > 1 ? error.errors : [];
  setChildren("error",
    createElement("p", {}, error.status === 401 ? "Enter a valid API key." : error.message),
    createElement("ul", {}, fieldErrors.map(({ path, message }) =>
      createElement("li", {}, createElement("code", {}, path), ` ${message}`))));
}

async function loadModelCard() {
  card = await fetchJson("model");
  renderModelCard(card);
  getElement("key-form").hidden = true;
}

// `pendingText` is a journey or a FHIR Bundle as JSON text, or a promise of it.
async function scoreRecord(pendingText) {
  const state = { excludedPaths: new Set(), setAside: {}, editCount: 0 };
  currentState = state;
  getElement("result").hidden = true;
  setChildren("status", "Scoring…");
  let body = await pendingText;
  if (state !== currentState) return;
  getElement("text").value = body;
  try {
    state.journey = JSON.parse(body);
  } catch (error) {
    throw new ApiError(0, `This is not JSON: ${error.message}`);
  }
  if (!card) await loadModelCard();
  if (state.journey?.resourceType) {
    ({ journey: state.journey, set_aside: state.setAside } = await fetchJson("convert/fhir", body));
    body = JSON.stringify(state.journey);
  }
  const prediction = await fetchJson("predict", body);
  if (state !== currentState) return;
  // Otherwise, excluding the latest entry would also change the default as_of. "now" is kept,
  // because a fixed time would hide date-only entries.
  state.journey.as_of ??= prediction.as_of;
  const task = Object.keys(prediction.scores).find((name) => prediction.scores[name].status === "ok");
  Object.assign(state, { prediction, card, task, body });
  renderResult(state);
  await loadExplanation(state);
}

function renderResult(state) {
  const { prediction, task } = state;
  const asOf = prediction.as_of.replace("T", " ").replace("Z", " UTC");
  setChildren("patient-summary", `${prediction.patient_id ?? "No patient id"}, as of ${asOf}.`,
    task && " Choose a risk to see why.");
  renderScores(state);
  renderWarnings(state);
  renderCoverage(state);
  renderTimeline(state, toggleEntry);
  renderAttention(state);
  getElement("result").hidden = false;
}

async function loadExplanation(state) {
  const { prediction, task } = state;
  if (task && !prediction.explanations?.[task]) {
    setChildren("explanation");
    setChildren("status", "Explaining…");
    const response = await fetchJson(`predict?explain=${task}&attention=${!prediction.attention}`, state.body);
    if (state !== currentState) return;
    prediction.explanations = { ...prediction.explanations, ...response.explanations };
    if (response.attention) {
      prediction.attention = response.attention;
      renderAttention(state);
      renderTimeline(state, toggleEntry);
    }
  }
  if (state.task !== task) return;
  setChildren("status");
  renderExplanation(state);
}

function selectTask(task) {
  currentState.task = task;
  renderScores(currentState);
  runAction(() => loadExplanation(currentState));
}

function toggleEntry(path) {
  const state = currentState;
  const { journey, excludedPaths } = state;
  if (!excludedPaths.delete(path)) excludedPaths.add(path);
  const editNumber = ++state.editCount;
  setChildren("risk-change", "Scoring…");
  runAction(async () => {
    const editedPrediction = excludedPaths.size
      ? await fetchJson("predict", JSON.stringify(removeEntries(journey, excludedPaths)))
      : null;
    if (state !== currentState || editNumber !== state.editCount) return;
    state.editedPrediction = editedPrediction;
    renderScores(state);
    if (state.prediction.explanations) renderExplanation(state);
  });
}

function renderScores(state) {
  const { prediction, editedPrediction, task, excludedPaths } = state;
  const formatRisk = ({ scores: { [task]: score } }) => {
    if (score.status === "ok") return formatPercentage(score.probability);
    return isWithheld(score) ? "withheld" : "not applicable";
  };
  renderRisks(state, selectTask);
  setChildren("risk-change", editedPrediction && task
    ? createElement("strong", {}, `With ${excludedPaths.size} switched off, ${formatLabel(task)} `,
      `goes from ${formatRisk(prediction)} to ${formatRisk(editedPrediction)}.`)
    : "Untick an entry to see the risks without it.");
}

function addSubmitListener(formId, action) {
  getElement(formId).addEventListener("submit", (event) => {
    event.preventDefault();
    runAction(action);
  });
}

async function fetchExample(filename) {
  const response = await fetch(`page/${filename}`);
  return response.text();
}

addSubmitListener("input", () => scoreRecord(getElement("text").value));
addSubmitListener("key-form", async () => {
  setApiKey(getElement("key").value);
  await loadModelCard();
  if (getElement("text").value) await scoreRecord(getElement("text").value);
});
getElement("file").addEventListener("change", ({ target }) => {
  const [file] = target.files;
  if (file) runAction(() => scoreRecord(file.text())).then(() => (target.value = ""));
});
for (const button of document.querySelectorAll("[data-example]")) {
  button.addEventListener("click", () => runAction(() => scoreRecord(fetchExample(button.dataset.example))));
}
runAction(loadModelCard);
