import { createElement, createTable, setChildren } from "./dom.js";
import { formatAttribution, formatDate, formatLabel, formatPercentage } from "./format.js";

const TOP_REASON_COUNT = 8;

export function renderExplanation({ prediction, task, journey, excludedPaths }) {
  const score = prediction.scores[task];
  const explanation = prediction.explanations?.[task];
  if (!explanation) {
    const isCertain = score && [0, 1].includes(score.probability);
    return setChildren("explanation",
      createElement("p", {}, isCertain ? "This outcome is already settled." : "No explanation."));
  }
  const items = explanation.entries.map((entry) => createReasonItem(entry, explanation.entries[0], journey));
  const remainingItems = items.slice(TOP_REASON_COUNT);
  setChildren("explanation",
    createElement("p", {},
      createElement("strong", {}, `${formatLabel(task)}: ${formatPercentage(score.probability)}`),
      `, against ${formatPercentage(explanation.baseline_probability)} for a reference patient `,
      "with as many visits, average diagnoses and no other entries.",
      excludedPaths.size > 0 && " This is for the whole record, with nothing switched off."),
    createElement("ol", { class: "reasons", start: 1 }, items.slice(0, TOP_REASON_COUNT)),
    remainingItems.length > 0 && createElement("details", {},
      createElement("summary", {}, `${remainingItems.length} smaller reasons`),
      createElement("ol", { class: "reasons", start: TOP_REASON_COUNT + 1 }, remainingItems)),
    createHeatMap(explanation));
}

export function renderAttention({ prediction: { attention } }) {
  if (!attention) return setChildren("attention");
  const { slots: positions, heads } = attention;
  const createWeightCell = (weight) =>
    createElement("td", { class: "heat down", style: { "--intensity": weight } }, formatPercentage(weight));
  setChildren("attention", createTable(
    "The weights of each head of the last layer. Attention shows neither the direction nor the size of an effect.",
    ["Position", ...heads.map((_, index) => `Head ${index + 1}`)],
    positions.map((position, index) => [position.description, ...heads.map((head) => createWeightCell(head[index]))])));
}

function createReasonItem(entry, largestEntry, journey) {
  const raisesRisk = entry.attribution > 0;
  const visit = journey.visits[/^visits\[(\d+)/.exec(entry.path)?.[1]];
  const valueText = entry.value !== null && entry.value !== "yes" && `: ${entry.value} ${entry.unit ?? ""}`;
  const details = [entry.code !== entry.description && entry.code, visit && formatDate(visit.start)];
  const relativeMagnitude = Math.abs(entry.attribution / largestEntry.attribution) || 0;
  return createElement("li", { class: raisesRisk ? "up" : "down" }, createElement("div", {},
    createElement("span", {},
      entry.description, valueText, " ", createElement("small", {}, details.filter(Boolean).join(", "))),
    createElement("span", { class: "attribution" },
      `${raisesRisk ? "▲ raises" : "▼ lowers"} ${formatAttribution(entry.attribution)}`),
    createElement("span", { class: "bar", style: { "--intensity": relativeMagnitude } })));
}

function createHeatMap({ by_feature: featureTotals, by_visit: [asOfColumn, ...visitColumns] }) {
  const columns = [...visitColumns, asOfColumn];
  const cells = columns.flatMap((column) => Object.values(column.by_feature));
  const maxMagnitude = Math.max(...cells.map((cell) => Math.abs(cell.attribution)), 1e-6);
  const createHeatCell = (cell) => cell && createElement("td", {
    class: `heat ${cell.attribution > 0 ? "up" : "down"}`,
    style: { "--intensity": Math.abs(cell.attribution) / maxMagnitude },
  }, formatAttribution(cell.attribution));
  const features = Object.entries(featureTotals).sort(([, a], [, b]) => b.magnitude - a.magnitude);
  return createTable(
    "Features over time, in log-odds: + raises the risk and − lowers it",
    ["Feature", ...columns.map((column) => (column.type ? formatDate(column.start) : "Now")), "All"],
    features.map(([name, total]) => [
      formatLabel(name),
      ...columns.map((column) => createHeatCell(column.by_feature[name])),
      formatAttribution(total.attribution),
    ]));
}
