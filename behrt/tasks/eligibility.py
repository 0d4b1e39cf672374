"""Task eligibility and the task's time window, computed only from data available at `as_of`."""

from collections.abc import Callable
from typing import NamedTuple

from behrt.tasks.definitions import Clock, Task, build_code_matcher, filter_diagnoses
from behrt.timeline.timeline import Timeline
from behrt.timestamps import DAY


class TaskWindow(NamedTuple):
    origin: int | None
    """The start of the window, or None if it starts at a future admission or discharge."""
    elapsed_days: float
    """The days from `origin` to `as_of`."""


def get_ineligibility_reason(timeline: Timeline) -> str | None:
    """Return the reason that no task applies, or None."""
    if timeline.is_dead:
        return "the patient has died"
    return None if timeline.encounters else "no visit has begun by as_of"


def get_task_window(task: Task, timeline: Timeline) -> TaskWindow | str:
    """Return the task's window, or the reason that the task does not apply."""
    if task.outcome == "death_in_stay" and not timeline.open_stay:
        return "no stay is open"
    if task.has_population and (reason := _get_exclusion_reason(task, timeline)):
        return reason
    origin = (
        timeline.as_of if task.clock == "as_of" else _ORIGIN_GETTERS[task.clock](task, timeline)
    )
    if isinstance(origin, str):
        return origin
    elapsed_days = (
        (timeline.as_of - origin) / DAY if origin is not None and origin < timeline.as_of else 0.0
    )
    if elapsed_days >= task.horizon and not task.is_duration:
        return f"the {task.horizon:g} days since {task.clock.replace('_', ' ')} are over"
    if timeline.phase not in task.moments:
        return f"the model learned this task only at these moments: {', '.join(task.moments)}"
    return TaskWindow(origin, elapsed_days)


def _get_exclusion_reason(task: Task, timeline: Timeline) -> str | None:
    catalog, keys = timeline.record.catalog, timeline.diagnosis_keys
    if (excluded_codes := task.codes + task.without) and any(
        map(build_code_matcher(excluded_codes, catalog), keys)
    ):
        return f"{' or '.join(excluded_codes)} is already recorded"
    if task.history and not any(map(build_code_matcher(task.history, catalog), keys)):
        return f"no diagnosis of {' or '.join(task.history)} is recorded"
    if task.outcome == "diagnosis":
        # The first coded visit records prevalent disease, so it cannot show an onset.
        first_diagnosis, stay = next(iter(timeline.diagnoses), None), timeline.open_stay
        if not first_diagnosis or (stay and first_diagnosis.visit_index in stay.visit_indices):
            return "no coded visit has ended yet"
    if task.stay_codes:
        if not timeline.stays:
            return "no stay"
        stay_keys = (event.key for event in timeline.stays[-1].events if event.kind == "diagnoses")
        if not any(map(build_code_matcher(task.stay_codes, catalog), stay_keys)):
            return f"the latest stay has no diagnosis of {' or '.join(task.stay_codes)}"
    return None


def _get_admission_origin(task: Task, timeline: Timeline) -> int | str | None:
    if timeline.open_stay:
        return timeline.open_stay.duration_start
    return None if task.is_duration else "no stay is open"


def _get_discharge_origin(_: Task, timeline: Timeline) -> int | str | None:
    if not timeline.stays:
        return "no stay"
    return None if timeline.open_stay else timeline.stays[-1].end


def _get_icu_admission_origin(_: Task, timeline: Timeline) -> int | str:
    if timeline.open_icu:
        return timeline.open_icu.duration_start
    return (
        "no ICU stay is open" if any(stay.icu_stays for stay in timeline.stays) else "no ICU stay"
    )


def _get_first_diagnosis_origin(task: Task, timeline: Timeline) -> int:
    diagnoses = filter_diagnoses(timeline.diagnoses, task.history, timeline.record.catalog)
    return min(event.time for event in diagnoses)


_ORIGIN_GETTERS: dict[Clock, Callable[[Task, Timeline], int | str | None]] = {
    "admission": _get_admission_origin,
    "discharge": _get_discharge_origin,
    "icu_admission": _get_icu_admission_origin,
    "first_diagnosis": _get_first_diagnosis_origin,
}
