"""The sensitivity test: score again under each reading of an uncertain input, and compare.

A task is withheld if the uncertain inputs together could move its log-odds by more than
`MAX_LOG_ODDS_CHANGE`.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import date, datetime
from itertools import chain
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from behrt import timestamps
from behrt.inference.withholding import WITHHELD_PREFIX, format_paths
from behrt.modeling.hazards import FloatArray
from behrt.tasks.definitions import Task
from behrt.tasks.eligibility import TaskWindow, get_task_window
from behrt.terminology.terms import Term, ValueProblem, get_term_resolver
from behrt.timeline.encounters import ClinicalEvent
from behrt.timeline.events import build_events
from behrt.timeline.timeline import Timeline
from behrt.timestamps import DAY

MAX_LOG_ODDS_CHANGE = 0.7
_MAX_VALUE_GROUPS = 6
"""Bounds the model runs for one journey. Beyond it, several codes are varied together."""
_SET_ASIDE_VISIT_COUNT = 3
_MIN_RISK = 1e-7
_REMEDIES: dict[ValueProblem | None, str] = {
    "unknown_unit": "send a UCUM unit or give --unit-map",
    "implausible_value": "correct the value or its unit",
    "text_value": "send the result as a number",
}


class Uncertainty(NamedTuple):
    """Entries that the model cannot read as they were sent."""

    subject: str
    """Names the entries."""
    remedy: str
    alternatives: list[Timeline]
    """The timeline under each extreme reading of the entries."""


def find_uncertainties(
    timeline: Timeline, unreadable_events: list[ClinicalEvent], timed_kinds: Collection[str]
) -> list[Uncertainty]:
    uncertainties = [*_vary_unreadable_values(timeline, unreadable_events)]
    if timeline.open_stay:
        uncertainties += _reveal_date_only_entries(timeline, timed_kinds)
    if timeline.record.journey.set_aside:
        uncertainties += _restore_set_aside_entries(timeline)
    return uncertainties


def check_eligibility(
    task: Task, window: TaskWindow | str, uncertainties: Sequence[Uncertainty]
) -> TaskWindow | str:
    """Return `window`, or a withholding reason if an alternative changes whether `task` applies."""
    for uncertainty in uncertainties:
        for alternative in uncertainty.alternatives:
            if isinstance(get_task_window(task, alternative), str) != isinstance(window, str):
                return (
                    f"{WITHHELD_PREFIX}whether the task applies depends on {uncertainty.subject}; "
                    f"{uncertainty.remedy}"
                )
    return window


def explain_withheld_tasks(
    uncertainties: Sequence[Uncertainty], risks: FloatArray
) -> list[str | None]:
    """Return the reason that each task is withheld, or None.

    `risks` has shape [1 + alternatives, tasks]: the journey as sent, then each alternative.
    """
    clipped_risks = risks.clip(_MIN_RISK, 1 - _MIN_RISK)
    log_odds = np.log(clipped_risks / (1 - clipped_risks))
    ends = np.cumsum([len(uncertainty.alternatives) for uncertainty in uncertainties])
    # Summed, so that a high albumin cannot cancel a high lactate. Shape [uncertainties, tasks].
    changes = np.array(
        [np.ptp([log_odds[0], *rows], axis=0) for rows in np.split(log_odds[1:], ends[:-1])]
    )
    reasons: list[str | None] = []
    for task_changes in changes.T:
        if task_changes.sum() <= MAX_LOG_ODDS_CHANGE:
            reasons.append(None)
            continue
        order = np.argsort(-task_changes, kind="stable")
        subjects_by_remedy = defaultdict(list)
        for index in order[task_changes[order] > 0]:
            subjects_by_remedy[uncertainties[index].remedy].append(uncertainties[index].subject)
        causes = (
            f"{' and '.join(subjects)}; {remedy}" for remedy, subjects in subjects_by_remedy.items()
        )
        reasons.append(
            f"{WITHHELD_PREFIX}the score depends on {'. It also depends on '.join(causes)}"
        )
    return reasons


def _vary_unreadable_values(
    timeline: Timeline, unreadable_events: list[ClinicalEvent]
) -> Iterator[Uncertainty]:
    events_by_key = defaultdict(list)
    for event in unreadable_events:
        if event.term.value_rule and event.term.value_rule.training_range:
            events_by_key[event.key].append(event)
    keys = sorted(events_by_key)
    for group_index in range(min(len(keys), _MAX_VALUE_GROUPS)):
        group_keys = keys[group_index::_MAX_VALUE_GROUPS]
        events = [event for key in group_keys for event in events_by_key[key]]
        paths = format_paths([f"{event.path} ({event.key})" for event in events])
        remedies = dict.fromkeys(_REMEDIES[event.term.problem] for event in events)
        terms = {event.term for event in events}
        yield Uncertainty(
            f"the unreadable value of {paths}",
            ", and ".join(remedies),
            [_fill_values(timeline, terms, bound_index) for bound_index in (0, 1)],
        )


def _fill_values(timeline: Timeline, terms: set[Term], bound_index: int) -> Timeline:
    """Give each event of `terms` the low (0) or high (1) end of its training range."""

    def fill_value(event: ClinicalEvent) -> ClinicalEvent:
        assert event.term.value_rule and event.term.value_rule.training_range
        return replace(event, value=event.term.value_rule.training_range[bound_index])

    events = [event for event in timeline.iter_events() if event.term in terms]
    return timeline.edit_events(removed=events, added=[*map(fill_value, events)])


def _reveal_date_only_entries(
    timeline: Timeline, timed_kinds: Collection[str]
) -> Iterator[Uncertainty]:
    """A date-only entry is hidden until its day ends, though it may already have happened."""
    record, as_of = timeline.record, timeline.as_of
    days: set[date | None] = {timestamps.to_datetime(as_of).date()}
    sent_as_of = record.journey.as_of
    if isinstance(sent_as_of, datetime) and timestamps.to_latest_instant(sent_as_of) == as_of:
        days.add(sent_as_of.date())  # The caller's local day.
    events = [
        event
        for event in timeline.list_hidden_events()
        if event.kind in timed_kinds
        and event.entry_index is not None
        and record.visits[event.visit_index].start <= as_of
        and record.get_entry(event).time in days
    ]
    if events:
        alternatives = []
        for time in (as_of, as_of - as_of % DAY):
            revealed = [
                replace(
                    event, available_at=max(time, record.visits[event.visit_index].start), time=time
                )
                for event in events
            ]
            alternatives.append(timeline.edit_events(removed=events, added=revealed))
        paths = format_paths([event.path for event in events])
        yield Uncertainty(
            f"entries dated on the day of as_of with no time ({paths})",
            'send their times, or "as_of": "now" for a live record',
            alternatives,
        )


def _restore_set_aside_entries(timeline: Timeline) -> Iterator[Uncertainty]:
    """Try the entries that a reader could put in no visit in the latest ones, singly and all."""
    record, as_of = timeline.record, timeline.as_of
    items = [item for item in record.journey.set_aside if item.entries]
    if not items:
        return
    resolve_term, placements = get_term_resolver(record.catalog), []
    for encounter in timeline.encounters[-_SET_ASIDE_VISIT_COUNT:]:
        visit_index, time = encounter.visit_indices[0], min(encounter.end, as_of)
        start = record.visits[visit_index].start
        events = [
            event
            for item in items
            for event in build_events(
                str(item.kind), item.entries, visit_index, start, time, resolve_term
            )
        ]
        placements.append(events)
    if len(placements) > 1:
        placements.append([*chain.from_iterable(placements)])
    alternatives = [timeline.edit_events(removed=[], added=events) for events in placements]
    reasons = format_paths([*dict.fromkeys(item.reason for item in items)])
    yield Uncertainty(
        f"entries that were set aside ({reasons})", "correct them at their source", alternatives
    )
