import { createElement, createTable, setChildren } from "./dom.js";
import { formatCount, formatLabel } from "./format.js";

const USAGE_COUNTERS = ["total", "known", "related", "unknown", "unused"];
const LOSS_COUNTERS = ["unreadable_values", "outside_window", "not_yet_known", "set_aside"];

export function renderCoverage({ prediction: { coverage } }) {
  const counters = [...USAGE_COUNTERS, ...LOSS_COUNTERS];
  const rows = Object.entries(coverage).map(([kind, counts]) =>
    [formatLabel(kind), ...counters.map((counter) => formatCount(counts[counter]))]);
  const hasLoss = Object.values(coverage).some((counts) => LOSS_COUNTERS.some((counter) => counts[counter]));
  setChildren("coverage", createElement("details", { open: hasLoss },
    createElement("summary", {}, "Coverage"),
    createTable("Entries by kind", ["Kind", ...counters.map(formatLabel)], rows)));
}
