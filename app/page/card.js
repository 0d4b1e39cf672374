import { createElement, createTable, getElement, setChildren } from "./dom.js";
import { formatCount, formatLabel } from "./format.js";

export function renderModelCard(card) {
  const { size, cohort, recalibration } = card;
  const rows = Object.entries(card.test).map(([task, metrics]) => [
    formatLabel(task),
    formatCount(metrics.events),
    formatCount(metrics.moments),
    createMetricCell(metrics, "auroc"),
    createMetricCell(metrics, "slope"),
  ]);
  getElement("model-card").hidden = false;
  getElement("demo").hidden = !card.demo;
  setChildren("card",
    createElement("p", {},
      `${card.name}, version ${card.version}: a ${card.architecture} of ${size.layers} layers, `,
      `trained on ${formatCount(cohort.patients.train)} ${cohort.children ? "patients" : "adults"}.`,
      recalibration && ` Recalibrated on ${formatCount(recalibration.patients)} patients.`),
    createTable("On its test patients, with 95% intervals",
      ["Risk", "Outcomes", "Predictions", "AUROC", "Calibration slope"], rows));
}

function createMetricCell(metrics, name) {
  const interval = metrics.intervals?.[name]?.map((bound) => bound.toFixed(3)).join(" to ");
  return createElement("td", {},
    metrics[name]?.toFixed(3) ?? "not measured",
    interval && createElement("small", {}, ` (${interval})`));
}
