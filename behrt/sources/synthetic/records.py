"""Conversion of one patient's simulated states to a journey document."""

import math
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from random import Random
from typing import Any, NamedTuple

from behrt.sources.synthetic.features import CAUSES, CONDITIONS
from behrt.sources.synthetic.parameters import PARAMETERS
from behrt.sources.synthetic.process import Event
from behrt.timestamps import YEAR_DAYS

Document = dict[str, Any]
_EARLIEST_START = datetime(2016, 1, 1, tzinfo=UTC)


class SimulationStep(NamedTuple):
    event: int
    day: float
    icu_days: float
    features: dict[str, float]


class RecordGenerator:
    """Omits random kinds of data per patient, so that missingness carries no signal."""

    def __init__(self, patient_id: str) -> None:
        self.patient_id, self.random = patient_id, Random(patient_id)
        sample_uniform = self.random.random
        self._first_day = _EARLIEST_START + timedelta(minutes=self.random.randrange(2_000_000))
        self._recorded_kinds = (
            {"labs", "observations", "body"} if sample_uniform() < 0.88 else set()
        )
        self._recorded_kinds |= {
            "diagnoses",
            *(kind for kind in ("medications", "procedures") if sample_uniform() < 0.7),
        }
        self._marks_primary, self._records_sex = sample_uniform() < 0.7, sample_uniform() < 0.98
        self._bmi_offset, self._is_former_smoker = sample_uniform(), sample_uniform() < 0.3
        self._codes_by_condition: dict[str, dict[str, str]] = {}

    def get_timestamp(self, day: float) -> datetime:
        return self._first_day + timedelta(seconds=round(day * 86_400))

    def build_document(self, steps: list[SimulationStep], last_day: float) -> Document:
        initial_features, visits = steps[0].features, []
        for step, next_step in zip(steps, [*steps[1:], steps[-1]], strict=True):
            if step.event == Event.ADMISSION:
                visits += self._generate_stay(step, next_step)
            elif step.event in (Event.OUTPATIENT, Event.EMERGENCY):
                visits.append(self._generate_day_visit(step))
        died = steps[-1].event in (Event.DEATH, Event.DEATH_IN_STAY)
        return {
            "patient_id": self.patient_id,
            "sex": ("male" if initial_features["male"] else "female")
            if self._records_sex
            else "unknown",
            "birth_date": self.get_timestamp(
                -(initial_features["age"] * 15 + 60) * YEAR_DAYS
            ).date(),
            "visits": visits,
            "death_date": self.get_timestamp(steps[-1].day) if died else None,
            "observed_until": self.get_timestamp(max(last_day, steps[-1].day)),
        }

    def _generate_day_visit(self, step: SimulationStep) -> Document:
        is_emergency = step.event == Event.EMERGENCY
        entries = list(self._generate_condition_entries(step, 0.6, None))
        entries += self._generate_incidental_diagnoses()
        if is_emergency or (not entries and self.random.random() < 0.8):
            reason = self.random.choice(PARAMETERS["minor" if is_emergency else "check_up"])
            entries.append(("diagnoses", self._make_primary_diagnosis(reason)))
        if not is_emergency and (step.day == 0 or self.random.random() < 0.5):
            entries += self._generate_measurements(step.features, None, None)
        visit_fields = {
            "start": self.get_timestamp(step.day),
            "type": "emergency" if is_emergency else "outpatient",
        }
        return self._build_visit(visit_fields, entries, step)

    def _generate_stay(
        self, admission: SimulationStep, discharge: SimulationStep
    ) -> list[Document]:
        cause = PARAMETERS["causes"][next(name for name in CAUSES if admission.features[name])]
        start, choice, stay_days = (
            self.get_timestamp(admission.day),
            self.random.choice,
            discharge.day - admission.day,
        )
        entries = [
            ("diagnoses", self._make_primary_diagnosis(choice(cause["codes"])) | {"time": start})
        ]
        entries += self._generate_condition_entries(admission, 0.5, start)
        entries += self._generate_condition_entries(discharge, 0.5, None)
        entries += self._generate_incidental_diagnoses(
            start if self.random.random() < 0.5 else None
        )
        for kind in ("procedures", "medications"):
            if kind in cause and self.random.random() < 0.7:
                entry = {"code": choice(cause[kind])}
                time_field = {"time": self.get_timestamp(admission.day + min(stay_days, 0.2))}
                entries.append((kind, entry | time_field if self.random.random() < 0.7 else entry))
        for day in (0, *(day for day in (0.6, 1.5, 2.5, 3.5, 6) if day < stay_days)):
            drift = (discharge.features["worsening"] - 0.7) * min(day / 2, 1)
            current_severity = admission.features["severity"] + drift
            time = self.get_timestamp(admission.day + day)
            entries += self._generate_measurements(
                admission.features, current_severity, time, is_repeat=day > 0
            )
        if discharge.event == Event.DISCHARGE:
            is_discharged_home = self.random.random() < (
                0.4 if discharge.features["frailty"] else 0.85
            )
            entries.append(
                (
                    "observations",
                    {"code": f"discharged_to:{'home' if is_discharged_home else 'care'}"},
                )
            )

        visit_fields = {
            "start": start,
            "end": self.get_timestamp(discharge.day),
            "planned": cause.get("planned", False),
        }
        visits = [self._build_visit(visit_fields, entries, discharge)]
        if discharge.icu_days:
            icu_start_day = admission.day + self.random.uniform(0.02, 0.25)
            icu_visit = {
                "start": self.get_timestamp(icu_start_day),
                "end": self.get_timestamp(icu_start_day + discharge.icu_days),
                "type": "icu",
            }
            visits.append(icu_visit)
        return visits

    def _generate_condition_entries(
        self, step: SimulationStep, repeat_probability: float, time: datetime | None
    ) -> Iterator[tuple[str, Document]]:
        """Yield each condition at its first occurrence, and later with `repeat_probability`."""
        for name in CONDITIONS:
            if step.features[name] and (
                name not in self._codes_by_condition or self.random.random() < repeat_probability
            ):
                if name not in self._codes_by_condition:
                    condition = PARAMETERS["conditions"][name]
                    candidate_codes = {
                        "diagnoses": condition["codes"],
                        "medications": condition.get("medications"),
                    }
                    self._codes_by_condition[name] = {
                        kind: self.random.choice(codes)
                        for kind, codes in candidate_codes.items()
                        if codes
                    }
                for kind, code in self._codes_by_condition[name].items():
                    yield kind, {"code": code, "time": time}

    def _generate_incidental_diagnoses(
        self, time: datetime | None = None
    ) -> list[tuple[str, Document]]:
        codes = self.random.sample(PARAMETERS["incidental"], self.random.choice((0, 0, 0, 1, 1, 2)))
        return [("diagnoses", {"code": code, "time": time}) for code in codes]

    def _generate_measurements(
        self,
        features: dict[str, float],
        current_severity: float | None,
        time: datetime | None,
        is_repeat: bool = False,
    ) -> Iterator[tuple[str, Document]]:
        # Outside a stay, measurements do not depend on the cause of admission.
        observable_features = features | (
            dict.fromkeys(CAUSES, 0) if current_severity is None else {"course": current_severity}
        )
        for measure in PARAMETERS["measures"]:
            loadings = measure["reveals"]
            severity_loading = loadings.get("course", 0)
            if (is_repeat and not severity_loading) or (
                current_severity is None and severity_loading > 0.5
            ):
                continue
            if self.random.random() < 0.9:
                z_score = sum(
                    loading * observable_features.get(name, 0) for name, loading in loadings.items()
                )
                value = measure["median"] * measure["spread"] ** self.random.gauss(z_score, 0.2)
                rounded = round(value, 2 - math.floor(math.log10(value)))
                entry = {"code": measure["code"], "value": rounded, "unit": measure.get("unit")}
                yield measure.get("kind", "labs"), entry | {"time": time}

    def _make_primary_diagnosis(self, code: str) -> Document:
        return {"code": code, "primary": self._marks_primary}

    def _build_visit(
        self, visit: Document, entries: list[tuple[str, Document]], step: SimulationStep
    ) -> Document:
        for kind, entry in entries:
            if kind in self._recorded_kinds:
                visit.setdefault(kind, []).append(entry)
        if "body" in self._recorded_kinds:
            min_bmi, bmi_range = (30, 12) if step.features["obese"] else (19, 11)
            visit["bmi"] = round(min_bmi + bmi_range * self._bmi_offset, 1)
            nonsmoker_status = "former" if self._is_former_smoker else "never"
            visit["smoking"] = "current" if step.features["smoker"] else nonsmoker_status
        return visit
