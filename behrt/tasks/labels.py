"""Outcome labels: what occurred after `as_of`, derived from the full record."""

from bisect import bisect_right
from typing import NamedTuple

from behrt.tasks.definitions import CodePatterns, Task, filter_diagnoses
from behrt.tasks.eligibility import TaskWindow
from behrt.timeline.encounters import Encounter
from behrt.timeline.timeline import PatientRecord, Timeline
from behrt.timestamps import DAY, NEVER


class FollowUp(NamedTuple):
    """The last instants at which a death and a visit would have been recorded."""

    death: int
    visits: int
    days_after_visit: int | None = None
    """If set, follow-up also ends this long after the latest visit at the prediction time."""
    gaps: tuple[tuple[int, int], ...] = ()
    """The start and the end of each period in which nothing would have been recorded."""


class ObservedOutcome(NamedTuple):
    """The observation interval from `elapsed_days` to `end_days`, on the task's clock."""

    elapsed_days: float
    end_days: float
    has_event: bool
    """True if the event occurred at `end_days`; False if the outcome is censored there."""


def make_binary_outcome(value: bool) -> ObservedOutcome:
    return ObservedOutcome(0.0, 1.0, value)


class OutcomeLabeler:
    """Derives outcome labels from a full record and its follow-up."""

    def __init__(self, record: PatientRecord, follow_up: FollowUp) -> None:
        self.record, self.follow_up = record, follow_up
        self.stays = record.full_timeline.stays
        self._stay_by_visit = {
            visit_index: stay for stay in self.stays for visit_index in stay.visit_indices
        }
        self._icu_stay_by_visit = {
            visit_index: icu_stay
            for stay in self.stays
            for icu_stay in stay.icu_stays
            for visit_index in icu_stay.visit_indices
        }
        self._event_times_cache: dict[CodePatterns, list[int]] = {}
        self.death = self._max_event_time = record.death
        if fatal_stay := next(filter(record.is_dead_by_end_of, self.stays), None):
            self.death = min(record.death, fatal_stay.end)
            if fatal_stay.start <= record.death:
                # Diagnoses coded at the end of a fatal stay were made before death.
                self._max_event_time = max(record.death, fatal_stay.end)

    def observe_outcome(
        self, task: Task, timeline: Timeline, window: TaskWindow
    ) -> ObservedOutcome | None:
        """Return the outcome of an applicable task, or None if it was not observed."""
        if task.outcome == "death_in_stay":
            stay = self._get_latest_stay(timeline)
            died = self._is_fatal(stay)
            return make_binary_outcome(died) if died or not stay.is_open else None
        if task.outcome == "stay_end":
            return self._observe_stay_end(task, timeline, window)

        origin, at_risk_start = window.origin, timeline.as_of
        if task.clock == "discharge":
            stay = self._get_latest_stay(timeline)
            if stay.is_open or self._is_fatal(stay):
                return None
            origin, at_risk_start = stay.end, max(at_risk_start, stay.end)
        assert origin is not None
        follow_up_limit = self._get_follow_up_limit(timeline)
        if task.outcome == "death":
            follow_up_end = min(self.follow_up.death, follow_up_limit)
            return _make_timed_outcome(window, origin, self.death, follow_up_end)

        times = self._get_event_times(task)
        index = bisect_right(times, timeline.as_of)
        if task.outcome == "admission" and timeline.stays:
            # An ICU visit can start before the stay that contains it.
            index = max(index, bisect_right(times, self._get_latest_stay(timeline).start))
        event_time = times[index] if index < len(times) else NEVER
        if event_time <= at_risk_start:
            return None
        # A death is a competing event: the patient stays at risk, with no event, for as long as
        # they would have been followed. Keeping them to the horizon would bias the risk down.
        follow_up_end = min(self.follow_up.visits, follow_up_limit)
        return _make_timed_outcome(window, origin, event_time, follow_up_end)

    def _get_follow_up_limit(self, timeline: Timeline) -> int:
        """Return where the next gap, or `days_after_visit`, ends this prediction's follow-up."""
        limits = [start for start, end in self.follow_up.gaps if end > timeline.as_of]
        if (days := self.follow_up.days_after_visit) is not None:
            # Counting from a later visit would follow only the patients who return for longer.
            latest = (
                self._get_latest_stay(timeline) if timeline.open_stay else timeline.encounters[-1]
            )
            limits.append((self.record.last_time if latest.is_open else latest.end) + days * DAY)
        return min(limits, default=NEVER)

    def _get_event_times(self, task: Task) -> list[int]:
        """Return the sorted times of `task.codes`, or of unplanned admissions if it has none."""
        if task.codes not in self._event_times_cache:
            times = (
                self._list_onset_times(task.codes)
                if task.codes
                else [stay.start for stay in self.stays if not stay.planned]
            )
            self._event_times_cache[task.codes] = sorted(
                time for time in times if time <= self._max_event_time
            )
        return self._event_times_cache[task.codes]

    def _list_onset_times(self, codes: CodePatterns) -> list[int]:
        """A historical diagnosis is no onset, and shows that no later record of it is one."""
        record = self.record
        diagnoses = list(filter_diagnoses(record.full_timeline.diagnoses, codes, record.catalog))
        history_time = min(
            (event.available_at for event in diagnoses if event.time == -NEVER), default=NEVER
        )
        return [event.available_at for event in diagnoses if event.available_at < history_time]

    def _get_latest_stay(self, timeline: Timeline) -> Encounter:
        return self._stay_by_visit[timeline.stays[-1].visit_indices[0]]

    def _is_fatal(self, stay: Encounter) -> bool:
        return self.death != NEVER and self.death <= stay.end

    def _observe_stay_end(
        self, task: Task, timeline: Timeline, window: TaskWindow
    ) -> ObservedOutcome | None:
        if task.clock == "icu_admission":
            assert timeline.open_icu
            visit_index = timeline.open_icu.visit_indices[0]
            encounter, stay = self._icu_stay_by_visit[visit_index], self._stay_by_visit[visit_index]
            end = stay.end if encounter.is_open else encounter.end
        elif timeline.open_stay:
            encounter = self._get_latest_stay(timeline)
            end = encounter.end
        else:
            future_stays = (
                stay for stay in self.stays if timeline.as_of < stay.start <= self.death
            )
            if not (next_stay := next(future_stays, None)):
                return None
            encounter, end = next_stay, next_stay.end
        end = self.death if end == NEVER else end
        origin = encounter.duration_start if window.origin is None else window.origin
        if end != NEVER:
            return _make_timed_outcome(window, origin, end, end)
        # Follow-up that counts from a visit does not show how long an open stay lasted.
        is_relative = self.follow_up.days_after_visit is not None
        follow_up_end = self.record.last_time if is_relative else self.follow_up.visits
        return _make_timed_outcome(window, origin, end, follow_up_end)


def _make_timed_outcome(
    window: TaskWindow, origin: int, event_time: int, follow_up_end: int
) -> ObservedOutcome | None:
    elapsed_days, has_event = window.elapsed_days, event_time <= follow_up_end
    end_days = ((event_time if has_event else follow_up_end) - origin) / DAY
    if end_days > elapsed_days:
        return ObservedOutcome(elapsed_days, end_days, has_event)
    return ObservedOutcome(elapsed_days, elapsed_days, True) if has_event else None
