"""The synthetic cohort: simulated patients with real codes and known true risks."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from behrt.schema.journey import Journey
from behrt.sources.source import Partition, Source
from behrt.sources.synthetic.features import FEATURES
from behrt.sources.synthetic.parameters import PARAMETERS
from behrt.sources.synthetic.process import (
    Event,
    PatientStates,
    advance_to_next_event,
    sample_initial_states,
)
from behrt.sources.synthetic.records import RecordGenerator, SimulationStep
from behrt.terminology.codes import make_code_key

DEFAULT_PATIENT_COUNT = 30_000
_BATCH_SIZE = 500


class SimulatedPatient(NamedTuple):
    generator: RecordGenerator
    states: PatientStates
    """One row for each event in the record."""
    last_day: float

    def build_journey(self) -> Journey:
        states = self.states
        features = (dict(zip(FEATURES, row, strict=True)) for row in states.features.tolist())
        columns = (states.event.tolist(), states.day.tolist(), states.icu_days.tolist(), features)
        steps = [SimulationStep(*row) for row in zip(*columns, strict=True)]
        return Journey.model_validate(self.generator.build_document(steps, self.last_day))


class SyntheticSource(Source):
    demo = True

    def __init__(
        self,
        patient_count: int = DEFAULT_PATIENT_COUNT,
        seed: int = 0,
        days: tuple[int, int] = (200, 1500),
    ) -> None:
        """Each patient's follow-up is drawn uniformly from the range `days`."""
        super().__init__("demo")
        self.patient_count, self.seed, self.follow_up_range = patient_count, seed, days

    def iter_partitions(self) -> Iterator[Partition]:
        return (
            partial(self._generate_journeys, first_index)
            for first_index in range(0, self.patient_count, _BATCH_SIZE)
        )

    def read_descriptions(self) -> dict[str, str]:
        return {
            make_code_key(measure.get("kind", "labs"), None, measure["code"]): measure[
                "description"
            ]
            for measure in PARAMETERS["measures"]
        }

    def iter_patients(self) -> Iterator[SimulatedPatient]:
        for first_index in range(0, self.patient_count, _BATCH_SIZE):
            yield from self._simulate_batch(first_index)

    def _generate_journeys(self, first_index: int, _: Counter[str]) -> Iterator[Journey]:
        return (patient.build_journey() for patient in self._simulate_batch(first_index))

    def _simulate_batch(self, first_index: int) -> Iterator[SimulatedPatient]:
        """Simulate a full batch, so that a patient does not depend on `patient_count`."""
        random = np.random.default_rng((self.seed, first_index))
        last_days = random.uniform(*self.follow_up_range, _BATCH_SIZE)
        patient_indices, states = _simulate_events(
            sample_initial_states(_BATCH_SIZE, random), last_days, random
        )
        for index in range(min(_BATCH_SIZE, self.patient_count - first_index)):
            generator = RecordGenerator(f"synthetic-{self.seed}-{first_index + index}")
            yield SimulatedPatient(
                generator, states[np.flatnonzero(patient_indices == index)], float(last_days[index])
            )


def _simulate_events(
    patients: PatientStates, last_days: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, PatientStates]:
    """Return the patient index and the state of each recorded event.

    A stay that is open at `last_days` is simulated to its end.
    """
    patient_indices, recorded_indices, states = np.arange(len(last_days)), [], []
    while len(patient_indices):
        ends_stay = np.isin(patients.event, (Event.DISCHARGE, Event.DEATH_IN_STAY))
        is_followed = (patients.day <= last_days[patient_indices]) | ends_stay
        is_recorded = is_followed & (patients.event != Event.NOTHING)
        recorded_indices.append(patient_indices[is_recorded])
        states.append(patients[is_recorded])
        patient_indices, patients = (
            patient_indices[is_followed & patients.alive],
            patients[is_followed & patients.alive],
        )
        advance_to_next_event(patients, random)
    return np.concatenate(recorded_indices), PatientStates.concatenate(states)
