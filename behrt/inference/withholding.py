"""The rules that withhold a score because the journey is outside what the model supports.

`sensitivity` has the rules that depend on the model's output.
"""

from behrt.artifacts.model_card import TrainingSupport
from behrt.schema.prediction import NotApplicable, Score
from behrt.terminology.catalog import ICD10_GROUP
from behrt.terminology.codes import AMBIGUOUS_ICD, ICD9, ICD10
from behrt.terminology.terms import get_term_resolver
from behrt.timeline.encounters import ClinicalEvent
from behrt.timeline.timeline import PatientRecord, Timeline
from behrt.timestamps import DAY
from behrt.tokenization.coverage import CoverageReport, make_warning
from behrt.tokenization.tokenizer import Tokenizer

WITHHELD_PREFIX = "withheld: "
"""Starts the reason of every score that is withheld because of its inputs."""
_ICD_SYSTEMS = {ICD10, ICD9, AMBIGUOUS_ICD, ICD10_GROUP}
_MAX_LISTED_PATHS = 5
_MIN_SNOMED_FINDINGS = 3
"""Some sources do not say which SNOMED codes are diagnoses, and those arrive as observations. From
this many on, they count as diagnoses for a model that knows no SNOMED code."""


def is_withheld(score: Score | NotApplicable) -> bool:
    return score["status"] != "ok" and score["reason"].startswith(WITHHELD_PREFIX)


def format_paths(paths: list[str]) -> str:
    omitted_count = len(paths) - _MAX_LISTED_PATHS
    suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
    return ", ".join(paths[:_MAX_LISTED_PATHS]) + suffix


class SupportCheck:
    def __init__(self, support: TrainingSupport, tokenizer: Tokenizer) -> None:
        self._support = support
        self._diagnosis_systems = {key.partition(":")[0] for key in tokenizer.code_ids["diagnoses"]}
        if self._diagnosis_systems & _ICD_SYSTEMS:
            self._diagnosis_systems |= _ICD_SYSTEMS
        keys = (key for code_ids in tokenizer.code_ids.values() for key in code_ids)
        self._knows_snomed = any(key.startswith("snomed:") for key in keys)

    def check_journey(self, timeline: Timeline, report: CoverageReport) -> str | None:
        """Return why every task is withheld, or None. Prepends to `report.warnings`."""
        support, stay, causes = self._support, timeline.open_stay, []
        if visit := timeline.find_unended_stay():
            path = f"visits[{visit.visit_indices[0]}].end"
            report.warnings.insert(0, make_warning("stay_never_ended", path))
            causes.append(f"{path} is empty, but later visits show that the stay is over; send it")
        elif stay and timeline.as_of - stay.start > support.max_open_stay_days * DAY:
            causes.append(
                f"visits[{stay.visit_indices[0]}] has been open for over "
                f"{support.max_open_stay_days:g} days, longer than the model's training "
                "supports; if the stay is over, send its end"
            )
        if not support.min_age <= timeline.record.get_age(timeline.as_of) <= support.max_age:
            report.warnings.insert(0, make_warning("implausible_age", "birth_date"))
            causes.append(
                f"the age is outside the model's range of {support.min_age:g} to "
                f"{support.max_age:g} years; check birth_date and as_of"
            )
        if cause := self._check_diagnosis_systems(timeline, report.unknown_events):
            causes.append(cause)
        causes += (
            f"part of the record could not be read ({item.reason}); correct it at its source"
            for item in timeline.record.journey.set_aside
            if item.withholds
        )
        return WITHHELD_PREFIX + causes[0] if causes else None

    def check_task(self, task_name: str, timeline: Timeline) -> str | None:
        """Return why a task that was trained at other prediction times is withheld, or None."""
        ranges = self._support.task_days.get(task_name)
        if not ranges or not (offset := timeline.get_stay_offset()):
            return None
        anchor, days = offset
        min_days, max_days = ranges.get(anchor, (days, days))
        if min_days <= days <= max_days:
            return None
        return (
            f"{WITHHELD_PREFIX}the model supports this task only from {24 * min_days:g} to "
            f"{24 * max_days:g} hours after {anchor}; ask within that period"
        )

    def _check_diagnosis_systems(
        self, timeline: Timeline, unknown_events: list[ClinicalEvent]
    ) -> str | None:
        set_aside_keys = _get_set_aside_diagnosis_keys(timeline.record)
        keys = timeline.diagnosis_keys | set_aside_keys
        foreign_keys = {key for key in keys if key.partition(":")[0] not in self._diagnosis_systems}
        findings = {
            event.key: event
            for event in unknown_events
            if event.kind == "observations"
            and event.key.startswith("snomed:")
            and not event.term.value_rule
        }
        if len(findings) >= _MIN_SNOMED_FINDINGS and not self._knows_snomed:
            keys, foreign_keys = keys.union(findings), foreign_keys.union(findings)
        if not foreign_keys or 2 * len(foreign_keys) < len(keys):
            return None
        events = (*timeline.diagnoses, *findings.values())
        paths = {event.key: event.path for event in events if event.key in foreign_keys}
        if foreign_keys & set_aside_keys:
            paths[""] = "set_aside"
        return (
            f"{len(foreign_keys)} of {len(keys)} diagnoses are in a code system that the model was "
            f"not trained on ({format_paths([*paths.values()])}); send codes in its system, or "
            "give --code-map"
        )


def _get_set_aside_diagnosis_keys(record: PatientRecord) -> set[str]:
    resolve_term = get_term_resolver(record.catalog)
    return {
        resolve_term("diagnoses", entry.system, entry.code, None, False).key
        for item in record.journey.set_aside
        if item.kind == "diagnoses"
        for entry in item.entries
    }
