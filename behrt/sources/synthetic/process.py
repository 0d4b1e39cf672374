"""Disease progression as a Markov process, vectorized over patients.

The state is observable in the record, so a true risk is estimated by Monte Carlo simulation from
it.
"""

from dataclasses import dataclass, fields
from enum import IntEnum
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from behrt.sources.synthetic.features import (
    CAUSES,
    CONDITIONS,
    FEATURE_INDEX,
    FEATURES,
    STAY_FEATURES,
    TRAITS,
    FloatMatrix,
    LogLinearModel,
    get_column_slice,
)
from behrt.sources.synthetic.parameters import PARAMETERS
from behrt.timestamps import YEAR_DAYS

DayArray = NDArray[np.float64]
RowIndices = NDArray[np.intp]


class Event(IntEnum):
    NOTHING, DEATH, OUTPATIENT, EMERGENCY, ADMISSION, DISCHARGE, DEATH_IN_STAY = range(7)


_CONDITIONS, _CAUSES = PARAMETERS["conditions"].values(), PARAMETERS["causes"].values()
_IS_PLANNED_CAUSE = np.array([cause.get("planned", False) for cause in _CAUSES])
_EVENT_RATE_MODEL = LogLinearModel(
    *(PARAMETERS[name] for name in ("admission", "death", "outpatient", "emergency")),
    *(cause["rate"] for cause in _CAUSES),
)
_ONSET_MODEL = LogLinearModel(*(condition["onset"] for condition in _CONDITIONS))
_SEVERITY_MODEL, _ICU_MODEL = (
    LogLinearModel(PARAMETERS["severity"]),
    LogLinearModel(PARAMETERS["intensive_care"]),
)
_STAY_OUTCOME_MODEL = LogLinearModel(
    *(PARAMETERS[name] for name in ("death_in_stay", "stay_days", "icu_days"))
)
_TRAIT_SHIFTS = np.array(
    [[condition.get("shifts", {}).get(trait, 0) for trait in TRAITS] for condition in _CONDITIONS],
    np.float32,
)
# The weight of the latest stay's features, up to each number of days after discharge.
_DECAY_DAYS = np.array([7, 30, 90, 365, np.inf])
_DECAY_WEIGHTS = np.array([1, 0.75, 0.35, 0.1, 0], np.float32)
_MAX_ADMISSIONS_PER_YEAR = 24.0
_CONDITION_COLUMNS, _TRAIT_COLUMNS, _STAY_COLUMNS, _CAUSE_COLUMNS = map(
    get_column_slice, (CONDITIONS, TRAITS, STAY_FEATURES, CAUSES)
)


@dataclass
class PatientStates:
    features: FloatMatrix
    event: NDArray[np.int64]
    """The latest `Event`."""
    day: DayArray
    last_coding_day: DayArray
    """The day on which the onset of conditions was last sampled."""
    discharge_day: DayArray
    icu_days: DayArray

    def __getitem__(self, rows: NDArray[Any]) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    @classmethod
    def concatenate(cls, batches: list[Self]) -> Self:
        names = (field.name for field in fields(cls))
        return cls(*(np.concatenate([getattr(batch, name) for batch in batches]) for name in names))

    @property
    def alive(self) -> NDArray[np.bool_]:
        alive: NDArray[np.bool_] = ~np.isin(self.event, (Event.DEATH, Event.DEATH_IN_STAY))
        return alive

    @property
    def planned(self) -> NDArray[np.bool_]:
        return np.asarray(self.features[:, _CAUSE_COLUMNS] @ _IS_PLANNED_CAUSE > 0)


def sample_initial_states(patient_count: int, random: np.random.Generator) -> PatientStates:
    """Sample `patient_count` patients, each at a first visit on day 0."""
    features = np.zeros((patient_count, len(FEATURES)), np.float32)
    features[:, FEATURE_INDEX["age"]] = (18.5 + 78 * random.beta(1.9, 1.7, patient_count) - 60) / 15
    for name, prevalence in (("male", 0.49), ("smoker", 0.2), ("obese", 0.3)):
        features[:, FEATURE_INDEX[name]] = random.random(patient_count) < prevalence
    features[:, _TRAIT_COLUMNS] = random.standard_normal((patient_count, len(TRAITS)))
    for name, condition in PARAMETERS["conditions"].items():
        features[:, FEATURE_INDEX[name]] = _sample_bernoulli(
            LogLinearModel(condition["prevalence"])(features)[:, 0], random
        )
    features[:, _TRAIT_COLUMNS] += features[:, _CONDITION_COLUMNS] @ _TRAIT_SHIFTS

    event, no_discharge_day = np.zeros(patient_count, np.int64), np.full(patient_count, -1e6)
    patients = PatientStates(
        features,
        event,
        np.zeros(patient_count),
        np.zeros(patient_count),
        no_discharge_day,
        np.zeros(patient_count),
    )
    # A first visit is biased toward admissions, and is never a death.
    rates = _compute_event_rates(features) * np.array([0, 0.4, 1, *[2] * len(CAUSES)], np.float32)
    _sample_event(patients, np.arange(patient_count), rates, random)
    return patients


def advance_to_next_event(patients: PatientStates, random: np.random.Generator) -> None:
    """Advance each patient to the next event, in place. All patients must be alive."""
    is_admitted = patients.event == Event.ADMISSION
    _finish_stay(patients, np.flatnonzero(is_admitted), random)

    rows = np.flatnonzero(~is_admitted)
    day, discharge_day = patients.day[rows], patients.discharge_day[rows]
    decay_index = _get_decay_index(day, discharge_day)
    rates = _compute_event_rates(_get_decayed_features(patients, rows))
    wait_days = random.exponential(YEAR_DAYS, len(rows)) / rates.sum(axis=1)
    constant_rate_days = np.minimum(discharge_day + _DECAY_DAYS[decay_index] - day, YEAR_DAYS)
    _advance_time(patients, rows, np.minimum(wait_days, constant_rate_days))
    patients.event[rows] = Event.NOTHING
    _sample_event(
        patients,
        rows[wait_days < constant_rate_days],
        rates[wait_days < constant_rate_days],
        random,
    )


def _compute_event_rates(features: FloatMatrix) -> FloatMatrix:
    """Return annual rates of death, outpatient and emergency visits, and each admission cause."""
    log_rates = _EVENT_RATE_MODEL(features)
    log_rates[:, 4:] += log_rates[:, :1] * ~_IS_PLANNED_CAUSE
    rates: FloatMatrix = np.exp(log_rates[:, 1:])
    rates[:, 3:] /= 1 + rates[:, 3:].sum(axis=1, keepdims=True) / _MAX_ADMISSIONS_PER_YEAR
    return rates


def _sample_event(
    patients: PatientStates, rows: RowIndices, rates: FloatMatrix, random: np.random.Generator
) -> None:
    cumulative_rates = rates.cumsum(axis=1)
    event_indices = (
        cumulative_rates < random.random((len(rows), 1)) * cumulative_rates[:, -1:]
    ).sum(axis=1)
    patients.event[rows] = np.minimum(event_indices + Event.DEATH, Event.ADMISSION)
    _sample_condition_onsets(patients, rows[patients.event[rows] == Event.OUTPATIENT], random)

    rows, cause = rows[event_indices >= 3], event_indices[event_indices >= 3] - 3
    features = patients.features[rows]
    features[:, _STAY_COLUMNS] = 0
    features[:, FEATURE_INDEX["recent"]] = features[
        np.arange(len(rows)), _CAUSE_COLUMNS.start + cause
    ] = 1
    features[:, FEATURE_INDEX["stays"]] = np.log(
        np.exp(features[:, FEATURE_INDEX["stays"]]) + ~_IS_PLANNED_CAUSE[cause]
    )
    features[:, FEATURE_INDEX["severity"]] = random.normal(_SEVERITY_MODEL(features)[:, 0], 0.8)
    patients.features[rows] = features


def _finish_stay(patients: PatientStates, rows: RowIndices, random: np.random.Generator) -> None:
    features = patients.features[rows]
    features[:, FEATURE_INDEX["worsening"]] = random.normal(0, 0.9, len(rows))
    features[:, FEATURE_INDEX["icu"]] = _sample_bernoulli(_ICU_MODEL(features)[:, 0], random)
    death_log_odds, log_stay_days, log_icu_days = _STAY_OUTCOME_MODEL(features).T
    sampled_icu_days = features[:, FEATURE_INDEX["icu"]] * np.exp(random.normal(log_icu_days, 0.5))
    patients.features[rows], patients.icu_days[rows] = features, sampled_icu_days
    _advance_time(
        patients,
        rows,
        np.maximum(np.exp(random.normal(log_stay_days, 0.45)), sampled_icu_days + 0.3),
    )
    patients.discharge_day[rows] = patients.day[rows]
    patients.event[rows] = np.where(
        _sample_bernoulli(death_log_odds, random), Event.DEATH_IN_STAY, Event.DISCHARGE
    )
    _sample_condition_onsets(patients, rows, random)


def _sample_condition_onsets(
    patients: PatientStates, rows: RowIndices, random: np.random.Generator
) -> None:
    years = (patients.day[rows] - patients.last_coding_day[rows])[:, None] / YEAR_DAYS
    probabilities = -np.expm1(
        -np.exp(_ONSET_MODEL(_get_decayed_features(patients, rows))) * years.astype(np.float32)
    )
    is_onset = (random.random(probabilities.shape, np.float32) < probabilities) & (
        patients.features[rows, _CONDITION_COLUMNS] == 0
    )
    patients.features[rows, _CONDITION_COLUMNS] += is_onset
    patients.features[rows, _TRAIT_COLUMNS] += is_onset @ _TRAIT_SHIFTS
    patients.last_coding_day[rows] = patients.day[rows]


def _advance_time(patients: PatientStates, rows: RowIndices, days: DayArray) -> None:
    patients.day[rows] += days
    patients.features[rows, FEATURE_INDEX["age"]] += days / YEAR_DAYS / 15


def _get_decayed_features(patients: PatientStates, rows: RowIndices) -> FloatMatrix:
    features = patients.features[rows]
    features[:, _STAY_COLUMNS] *= _DECAY_WEIGHTS[
        _get_decay_index(patients.day[rows], patients.discharge_day[rows]), None
    ]
    return features


def _get_decay_index(day: DayArray, discharge_day: DayArray) -> RowIndices:
    return np.searchsorted(_DECAY_DAYS, day - discharge_day + 1e-6)


def _sample_bernoulli(log_odds: FloatMatrix, random: np.random.Generator) -> NDArray[np.bool_]:
    return random.logistic(size=len(log_odds)) < log_odds
