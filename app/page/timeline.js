import { createElement, setChildren } from "./dom.js";
import { formatDate, formatLabel } from "./format.js";

const ENTRY_KINDS = ["diagnoses", "procedures", "medications", "labs", "observations"];
const MAX_EXPANDED_ENTRIES = 12;

export function renderTimeline({ journey, prediction, excludedPaths }, toggleEntry) {
  const descriptionsByPath = new Map(Object.values(prediction.explanations ?? {})
    .flatMap((explanation) => explanation.entries)
    .filter((entry) => entry.code)
    .flatMap((entry) => entry.paths.map((path) => [path, entry.description])));

  const createCheckboxItem = (path, ...content) => createElement("li", {}, createElement("label", {},
    createElement("input",
      { type: "checkbox", checked: !excludedPaths.has(path), "data-path": path, on: { change: () => toggleEntry(path) } }),
    createElement("span", {}, content)));

  const createEntryGroup = (visit, visitPath, kind) => {
    const items = (visit[kind] ?? []).map((entry, entryIndex) => {
      const { code, value, unit, comparator } = typeof entry === "string" ? { code: entry } : entry;
      const path = `${visitPath}.${kind}[${entryIndex}]`;
      const description = descriptionsByPath.get(path) ?? code;
      return createCheckboxItem(path, description, value != null && `: ${comparator ?? ""}${value} ${unit ?? ""}`,
        description !== code && [" ", createElement("small", {}, code)]);
    });
    return items.length > 0 && createElement("details", { open: items.length <= MAX_EXPANDED_ENTRIES },
      createElement("summary", {}, `${formatLabel(kind)} (${items.length})`),
      createElement("ul", {}, items));
  };

  const createVisitItem = ([visitIndex, visit]) => {
    const visitPath = `visits[${visitIndex}]`;
    return createElement("li", {},
      createElement("h3", {}, `${formatLabel(visit.type ?? "inpatient")}, ${formatDate(visit.start)}`,
        visit.end && formatDate(visit.end) !== formatDate(visit.start) && ` to ${formatDate(visit.end)}`),
      ENTRY_KINDS.map((kind) => createEntryGroup(visit, visitPath, kind)),
      createElement("ul", {}, ["bmi", "smoking"].filter((field) => visit[field])
        .map((field) => createCheckboxItem(`${visitPath}.${field}`, `${formatLabel(field)}: ${visit[field]}`))));
  };

  const indexedVisits = [...journey.visits.entries()].sort(([, a], [, b]) => a.start.localeCompare(b.start));
  setChildren("timeline", createElement("ol", { class: "visits" }, indexedVisits.map(createVisitItem)));
}

// Returns a copy of `journey` without the entries and visit fields at `excludedPaths`.
export function removeEntries(journey, excludedPaths) {
  const visits = journey.visits.map((visit, visitIndex) => {
    const isIncluded = (subpath) => !excludedPaths.has(`visits[${visitIndex}].${subpath}`);
    return Object.fromEntries(Object.entries(visit)
      .filter(([field]) => isIncluded(field))
      .map(([field, value]) =>
        [field, Array.isArray(value) ? value.filter((_, index) => isIncluded(`${field}[${index}]`)) : value]));
  });
  return { ...journey, visits };
}
