"""Input coverage: what a model uses of a journey's entries, and warnings for the rest."""

from collections import Counter
from collections.abc import Iterable
from itertools import chain, groupby
from operator import attrgetter
from typing import Literal, NamedTuple

from behrt.schema.journey import ENTRY_KINDS, EntryKind
from behrt.schema.prediction import Coverage, InputWarning, WarningCode
from behrt.terminology.terms import Term
from behrt.timeline.encounters import ClinicalEvent
from behrt.timeline.timeline import Timeline
from behrt.tokenization.tokenizer import Tokenizer
from behrt.tokenization.vocabulary import UNKNOWN_DIAGNOSIS

MAX_WARNINGS = 100

CoverageStatus = Literal["known", "related", "unknown", "unused"]
_MESSAGES: dict[WarningCode, str] = {
    "unknown_code": "This code is not in the model's vocabulary; repeats of it are not listed",
    "approximate_code": "The model was not trained on this code, and uses its ICD relatives",
    "unknown_unit": "The unit cannot be converted to the model's, so the value is not used",
    "implausible_value": "The value is physically implausible in this unit, so it is not used",
    "text_value": "The model expects a number for this code, so the text result is not used",
    "unused_value": "The model was not trained on this code's values, so only the code is used",
    "withheld": "This entry kind is withheld in open stays, where the training data had none",
    "unused": "This model's architecture does not use this entry kind",
    "not_yet_known": 'This entry becomes available after as_of; for a live record, send "now"',
    "set_aside": "Part of the source record could not be read; set_aside gives the reasons",
    "truncated": "The journey exceeds the model's input limits; see coverage's outside_window",
    "implausible_age": "The age is outside the model's training range: check birth_date and as_of",
    "stay_never_ended": "This stay has no end, but later visits show that it is over",
    "uncalibrated": "The model had no validation patients, so its scores are not calibrated",
    "more_warnings": f"Only the first {MAX_WARNINGS} warnings are listed; coverage counts them all",
}


class CoverageReport(NamedTuple):
    coverage: dict[EntryKind, Coverage]
    """`outside_window` is 0; only the tokenizer knows it."""
    warnings: list[InputWarning]
    unreadable_events: list[ClinicalEvent]
    """For each term whose values the model would read and cannot, its first event."""
    unknown_events: list[ClinicalEvent]
    """For each term whose code the model lacks, its first event."""


def make_warning(code: WarningCode, path: str) -> InputWarning:
    return InputWarning(code=code, path=path, message=_MESSAGES[code])


def measure_coverage(timeline: Timeline, tokenizer: Tokenizer) -> CoverageReport:
    coverage = {kind: _make_empty_coverage() for kind in ENTRY_KINDS}
    coverage_by_name: dict[str, Coverage] = {**coverage}  # type: ignore[dict-item]
    warned_events: dict[tuple[WarningCode, str, str], ClinicalEvent] = {}
    unreadable_events, unknown_events = [], []
    for is_open, group in groupby(timeline.encounters, attrgetter("is_open")):
        readable_kinds = tokenizer.get_readable_kinds(is_open)
        events = [*chain.from_iterable(encounter.events for encounter in group)]
        # A long journey has few distinct terms, so each is classified once.
        terms = [event.term for event in events]
        first_events = dict(zip(reversed(terms), reversed(events), strict=True))
        for term, count in Counter(terms).items():
            status, warning = _classify_term(term, readable_kinds, tokenizer)
            if counts := coverage_by_name.get(term.entry_kind):
                counts["total"] += count
                counts[status] += count
                if term.problem and status == "known":
                    counts["unreadable_values"] += count
                    unreadable_events.append(first_events[term])
            if status == "unknown":
                unknown_events.append(first_events[term])
            if warning:
                key = term.key if term.kind in readable_kinds else ""
                warned_events.setdefault((warning, term.kind, key), first_events[term])

    warnings = []
    hidden_events = timeline.list_hidden_events()
    for kind, count in Counter(event.term.entry_kind for event in hidden_events).items():
        if counts := coverage_by_name.get(kind):
            counts["not_yet_known"] = count
    visits = timeline.record.visits
    if event := next(
        (event for event in hidden_events if visits[event.visit_index].start <= timeline.as_of),
        None,
    ):
        warnings.append(make_warning("not_yet_known", event.path))
    for index, item in enumerate(timeline.record.journey.set_aside):
        if item.kind:
            coverage[item.kind]["set_aside"] += item.row_count
        if index == 0:
            warnings.append(make_warning("set_aside", "set_aside"))
    warnings += _list_warnings(warned_events.items())
    return CoverageReport(coverage, warnings, unreadable_events, unknown_events)


def _make_empty_coverage() -> Coverage:
    return {
        "total": 0,
        "known": 0,
        "related": 0,
        "unknown": 0,
        "unused": 0,
        "unreadable_values": 0,
        "outside_window": 0,
        "not_yet_known": 0,
        "set_aside": 0,
    }


def _classify_term(
    term: Term, readable_kinds: set[str], tokenizer: Tokenizer
) -> tuple[CoverageStatus, WarningCode | None]:
    kind = term.kind
    if kind not in readable_kinds:
        return "unused", "withheld" if kind in tokenizer.kinds else "unused"
    if kind not in tokenizer.code_ids:
        return "known", None
    if token := tokenizer.code_ids[kind].get(term.key):
        has_unused_value = term.value_rule and token not in tokenizer.scales
        return "known", term.problem or ("unused_value" if has_unused_value else None)
    if kind == "diagnoses" and tokenizer.lookup_diagnosis(term.key)[0] != UNKNOWN_DIAGNOSIS:
        return "related", "approximate_code"
    return "unknown", "unknown_code"


def _list_warnings(
    warned_events: Iterable[tuple[tuple[WarningCode, str, str], ClinicalEvent]],
) -> list[InputWarning]:
    # Warnings about an entire entry kind, then about values, sort first to escape MAX_WARNINGS.
    ordered = sorted(
        warned_events,
        key=lambda item: (item[0][2] != "", not item[1].term.problem, item[1].visit_index),
    )
    warnings = [make_warning(code, event.path) for (code, _, _), event in ordered[:MAX_WARNINGS]]
    if len(ordered) > MAX_WARNINGS:
        warnings.append(make_warning("more_warnings", ""))
    return warnings
