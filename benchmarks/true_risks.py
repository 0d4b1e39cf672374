"""Monte Carlo estimates of the general tasks' true risks for synthetic patients."""

import numpy as np
from numpy.typing import NDArray

from behrt.sources.synthetic.features import FEATURE_INDEX
from behrt.sources.synthetic.process import DayArray, Event, PatientStates, advance_to_next_event

_ONSETS = {
    "onset_depression": "depression",
    "onset_ischaemic_heart_disease": "coronary_disease",
    "onset_movement_disorder": "parkinsonism",
}
GENERAL_TASKS = ("mortality", "hospital_mortality", "length_of_stay", "readmission", *_ONSETS)


def simulate_true_risks(
    states: PatientStates, last_days: DayArray, run_count: int, random: np.random.Generator
) -> dict[str, NDArray[np.float64]]:
    """Return each task's risk in each state; NaN where no run determines the outcome.

    `last_days` is the end of follow-up, after which a next stay is not observed.
    """
    rows = np.repeat(np.arange(len(last_days)), run_count)
    patients, last_days = states[rows], last_days[rows]
    start_day, in_stay = patients.day.copy(), patients.event == Event.ADMISSION
    admission_day = np.where(in_stay, start_day, np.nan)
    discharge_day = np.where(in_stay, np.nan, patients.discharge_day)
    outcomes = {task: np.zeros(len(rows)) for task in GENERAL_TASKS}
    outcomes["length_of_stay"][:] = np.nan

    active_runs = np.arange(len(rows))
    while len(active_runs):
        advance_to_next_event(patients, random)
        day, event = patients.day, patients.event
        outcomes["mortality"][active_runs] = ~patients.alive & (day <= start_day[active_runs] + 365)
        for task, condition in _ONSETS.items():
            outcomes[task][
                active_runs[
                    (patients.features[:, FEATURE_INDEX[condition]] > 0)
                    & (day <= start_day[active_runs] + 180)
                ]
            ] = 1

        is_stay_end = np.isin(event, (Event.DISCHARGE, Event.DEATH_IN_STAY))
        is_first_stay_end = (
            is_stay_end
            & np.isnan(outcomes["length_of_stay"][active_runs])
            & (admission_day[active_runs] <= last_days[active_runs])
        )
        outcomes["length_of_stay"][active_runs[is_first_stay_end]] = (
            day[is_first_stay_end] - admission_day[active_runs[is_first_stay_end]] > 3
        )
        is_index_stay_end = is_stay_end & np.isnan(discharge_day[active_runs])
        discharge_day[active_runs[is_index_stay_end]] = day[is_index_stay_end]
        outcomes["hospital_mortality"][active_runs[is_index_stay_end & ~patients.alive]] = 1
        outcomes["readmission"][active_runs[is_index_stay_end & ~patients.alive]] = np.nan

        is_admission = event == Event.ADMISSION
        admission_day[active_runs[is_admission]] = day[is_admission]
        outcomes["readmission"][
            active_runs[is_admission & ~patients.planned & (day <= discharge_day[active_runs] + 30)]
        ] = 1

        awaits_first_stay = np.isnan(outcomes["length_of_stay"][active_runs]) & (
            day <= last_days[active_runs]
        )
        is_active = patients.alive & ((day <= start_day[active_runs] + 365) | awaits_first_stay)
        active_runs, patients = active_runs[is_active], patients[is_active]

    with np.errstate(invalid="ignore"):
        tables = {
            task: task_outcomes.reshape(-1, run_count) for task, task_outcomes in outcomes.items()
        }
        return {
            task: np.nansum(table, axis=1) / np.isfinite(table).sum(axis=1)
            for task, table in tables.items()
        }
