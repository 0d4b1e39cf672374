import { createElement, setChildren } from "./dom.js";
import { formatLabel, formatPercentage } from "./format.js";

const MAX_EXPANDED_WARNINGS = 5;
const WITHHELD_PREFIX = "withheld: ";

export const isWithheld = (score) => score.status !== "ok" && score.reason.startsWith(WITHHELD_PREFIX);

export function renderRisks({ prediction, editedPrediction, task, card }, selectTask) {
  const scores = Object.entries((editedPrediction ?? prediction).scores);
  const hadFocus = document.activeElement?.name === "task";
  setChildren("risks", scores.filter(([, score]) => score.status === "ok").map(([name, score]) => {
    const originalProbability = editedPrediction && prediction.scores[name].probability;
    const radioButton = createElement("input",
      { type: "radio", name: "task", checked: name === task, on: { change: () => selectTask(name) } });
    return createElement("label", { class: "risk", "data-task": name },
      createElement("span", { class: "name" }, radioButton, formatLabel(name)),
      createElement("strong", {}, formatPercentage(score.probability)),
      typeof originalProbability === "number"
        && createElement("span", { class: "original" }, `was ${formatPercentage(originalProbability)}`),
      createElement("small", {}, card.tasks[name].description),
      score.curve.length > 1 && createCurvePlot(score));
  }));
  if (hadFocus) document.querySelector("#risks :checked")?.focus();

  renderWithheldScores(scores.filter(([, score]) => isWithheld(score)));
  const reasons = scores
    .filter(([, score]) => score.status !== "ok" && !isWithheld(score))
    .map(([name, score]) => `${formatLabel(name)}: ${score.reason}`);
  setChildren("inapplicable",
    createCollapsibleList("Not applicable", reasons, { open: reasons.length === scores.length }));
}

function renderWithheldScores(scores) {
  const namesByReason = new Map();
  for (const [name, { reason }] of scores) {
    namesByReason.set(reason, [...(namesByReason.get(reason) ?? []), formatLabel(name)]);
  }
  setChildren("withheld", scores.length > 0 && createElement("div", { class: "notice" },
    createElement("strong", {}, `Withheld (${scores.length}): the record does not support a reliable score`),
    createElement("ul", {}, [...namesByReason].map(([reason, names]) =>
      createElement("li", {}, `${names.join(", ")}: ${reason.slice(WITHHELD_PREFIX.length)}`)))));
}

export function renderWarnings({ prediction, setAside }) {
  const warnings = [
    ...prediction.warnings.map(({ path, message }) => [message, path && [" ", createElement("code", {}, path)]]),
    ...Object.entries({ ...prediction.set_aside, ...setAside }).map(([reason, count]) => `Set aside: ${count} ${reason}`),
  ];
  setChildren("warnings",
    createCollapsibleList("Warnings", warnings, { class: "notice", open: warnings.length <= MAX_EXPANDED_WARNINGS }));
}

function createCollapsibleList(title, items, attributes) {
  return items.length > 0 && createElement("details", attributes,
    createElement("summary", {}, `${title} (${items.length})`),
    createElement("ul", {}, items.map((item) => createElement("li", {}, item))));
}

function createCurvePlot(score) {
  const isSurvivalCurve = "median_days" in score;
  const points = [{ days: 0, probability: isSurvivalCurve ? 1 : 0 }, ...score.curve];
  const maxDays = points.at(-1).days;
  const maxProbability = Math.max(...points.map((point) => point.probability), 1e-6);
  const computeCoordinates = ({ days, probability }) =>
    [42 + (150 * days) / maxDays, 46 - (40 * probability) / maxProbability];
  const [horizonX, horizonY] = computeCoordinates({ days: score.horizon_days, probability: score.probability });
  const description = score.curve.map((point) => `${formatPercentage(point.probability)} at ${point.days} days`);
  return createElement("svg", { viewBox: "0 0 200 62", role: "img", "aria-label": description.join(", ") },
    createElement("polyline", { class: "axis", points: "42,4 42,46 194,46" }),
    createElement("polyline", { class: "curve", points: points.map(computeCoordinates).join(" ") }),
    createElement("circle", { cx: horizonX, cy: horizonY, r: 3 }),
    createElement("text", { x: 38, y: 11 }, formatPercentage(maxProbability)),
    createElement("text", { x: 38, y: 48 }, "0"),
    createElement("text", { x: 196, y: 59 }, `${maxDays} days`));
}
