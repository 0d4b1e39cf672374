"""Scoring in three steps: `preprocess`, `run_batch` and `postprocess`.

This module has no HTTP code and does not import torch.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from itertools import islice
from typing import Self

import numpy as np
from numpy.typing import NDArray

from behrt import timestamps
from behrt.artifacts.artifact import Artifact, Bundle
from behrt.inference.engines import Engine, make_sequential_engine
from behrt.inference.precisions import Precision, load_engine
from behrt.inference.scores import build_score
from behrt.inference.sensitivity import (
    Uncertainty,
    check_eligibility,
    explain_withheld_tasks,
    find_uncertainties,
)
from behrt.inference.session import Device, InferenceFunction
from behrt.inference.withholding import SupportCheck
from behrt.modeling.calibration import Calibrator
from behrt.schema.journey import ENTRY_KINDS, AsOf, EntryKind, Journey
from behrt.schema.prediction import Coverage, InputWarning, NotApplicable, Prediction
from behrt.tasks.eligibility import TaskWindow, get_ineligibility_reason, get_task_window
from behrt.terminology.catalog import SiteMaps
from behrt.timeline.as_of import select_as_of
from behrt.timeline.timeline import PatientRecord, Timeline
from behrt.tokenization.coverage import CoverageReport, make_warning, measure_coverage
from behrt.tokenization.encoded import EncodedJourney
from behrt.tokenization.tokenizer import BlockCache

Logits = list[NDArray[np.float32]]
"""One row of shape [intervals] for each of a `ScoringInput`'s `sequences`."""


@dataclass(slots=True)
class ScoringInput:
    """The result of `Scorer.preprocess`."""

    timeline: Timeline
    coverage: dict[EntryKind, Coverage]
    warnings: list[InputWarning]
    windows: dict[str, TaskWindow | str]
    """Each task's window, or the reason that the task does not apply."""
    sequences: list[EncodedJourney]
    """Empty if no task applies; otherwise the journey, then each uncertainty's alternatives."""
    uncertainties: list[Uncertainty]


class Scorer:
    def __init__(
        self,
        artifact: Artifact,
        engine: Engine,
        stay_gap_minutes: float | None = None,
        site_maps: SiteMaps | None = None,
    ) -> None:
        card = artifact.card
        self.artifact, self.tasks, self.tokenizer = artifact, artifact.tasks, artifact.tokenizer
        self.model_id = artifact.model_id
        self._engine = engine
        self._catalog = self.tokenizer.catalog.with_site_maps(site_maps or SiteMaps())
        self._stay_gap_minutes = (
            card.stay_gap_minutes if stay_gap_minutes is None else stay_gap_minutes
        )
        self._calibrator = Calibrator(self.tasks, artifact.calibration)
        self._support_check = SupportCheck(card.support, self.tokenizer)
        timed_kinds = card.support.timed_kinds
        self._timed_kinds = self.tokenizer.get_readable_kinds(in_open_stay=True).intersection(
            ENTRY_KINDS if timed_kinds is None else timed_kinds
        )
        recalibrated_tasks = set(card.recalibration.tasks if card.recalibration else ())
        self._is_calibrated = (
            card.cohort.patients["validation"] > 0 or recalibrated_tasks == self.tasks.keys()
        )

    @classmethod
    def from_bundle(
        cls, bundle: Bundle, device: Device = "auto", precision: Precision = "auto"
    ) -> Self:
        return cls(bundle, load_engine(bundle, device, precision).engine)

    @classmethod
    def from_inference_function(cls, artifact: Artifact, run_inference: InferenceFunction) -> Self:
        return cls(artifact, make_sequential_engine(run_inference, artifact.knowledge))

    def build_record(self, journey: Journey) -> PatientRecord:
        return PatientRecord(journey, self._catalog, self._stay_gap_minutes)

    def build_timeline(
        self, journey: Journey, as_of: AsOf | None = None, open_stay_default: date | None = None
    ) -> Timeline:
        """Cut `journey` at the time that `select_as_of` chooses."""
        record, instant = select_as_of(journey, self.build_record, as_of, open_stay_default)
        return record.release_timeline(instant)

    def preprocess(self, timeline: Timeline) -> ScoringInput:
        """Decide which tasks apply, measure coverage and tokenize."""
        report = measure_coverage(timeline, self.tokenizer)
        coverage, warnings = report.coverage, report.warnings
        if not self._is_calibrated:
            warnings.insert(0, make_warning("uncalibrated", ""))
        if reason := self._get_refusal_reason(timeline, report):
            windows: dict[str, TaskWindow | str] = dict.fromkeys(self.tasks, reason)
            return ScoringInput(timeline, coverage, warnings, windows, [], [])
        uncertainties = find_uncertainties(timeline, report.unreadable_events, self._timed_kinds)
        windows = self._get_windows(timeline, uncertainties)
        if not any(isinstance(window, TaskWindow) for window in windows.values()):
            return ScoringInput(timeline, coverage, warnings, windows, [], [])

        cache: BlockCache = {}
        input_window = self.tokenizer.select_window(timeline, cache)
        sequences = [self.tokenizer.encode_window(timeline, input_window)]
        if input_window.is_truncated:
            warnings.insert(0, make_warning("truncated", "visits"))
            omitted_counts = self.tokenizer.count_omitted_codes(timeline, input_window)
            for kind in ENTRY_KINDS:
                coverage[kind]["outside_window"] = omitted_counts[kind]
        for uncertainty in uncertainties:
            sequences += (
                self.tokenizer.encode_edited(alternative, timeline, cache)
                for alternative in uncertainty.alternatives
            )
        return ScoringInput(timeline, coverage, warnings, windows, sequences, uncertainties)

    def run_batch(self, batch: Sequence[ScoringInput]) -> list[Logits]:
        """Run the model on every input in one call of the engine, preserving their order."""
        sequences = [sequence for scoring_input in batch for sequence in scoring_input.sequences]
        rows = iter(self._engine(sequences) if sequences else ())
        return [list(islice(rows, len(scoring_input.sequences))) for scoring_input in batch]

    def postprocess(self, scoring_input: ScoringInput, logits: Logits) -> Prediction:
        """Calibrate `logits` and assemble the response."""
        timeline, windows = scoring_input.timeline, scoring_input.windows
        risks: list[float] = []
        if logits:
            if not np.isfinite(logits).all():
                raise FloatingPointError("The model's output is not finite")
            elapsed_days = np.array(
                [
                    0 if isinstance(window, str) else window.elapsed_days
                    for window in windows.values()
                ]
            )
            curves = self._calibrator.compute_risk_curves(logits[0], elapsed_days)
            risks = np.abs(curves).round(7).tolist()  # An elapsed interval gives -0.0.
            if uncertainties := scoring_input.uncertainties:
                horizon_risks = self._calibrator.compute_horizon_risks(
                    np.array(logits), elapsed_days
                )
                reasons = explain_withheld_tasks(uncertainties, horizon_risks)
                windows = {
                    name: window if isinstance(window, str) else reason or window
                    for (name, window), reason in zip(windows.items(), reasons, strict=True)
                }
        task_slices = self._calibrator.layout.task_slices
        prediction = Prediction(
            patient_id=timeline.record.journey.patient_id,
            as_of=timestamps.format_instant(timeline.as_of),
            model=self.model_id,
            scores={
                name: NotApplicable(status="not_applicable", reason=window)
                if isinstance(window, str)
                else build_score(self.tasks[name], window, risks[task_slices[name]])
                for name, window in windows.items()
            },
            coverage=scoring_input.coverage,
            warnings=scoring_input.warnings,
        )
        for item in timeline.record.journey.set_aside:
            row_counts = prediction.setdefault("set_aside", {})
            row_counts[item.reason] = row_counts.get(item.reason, 0) + item.row_count
        return prediction

    def score_timeline(self, timeline: Timeline) -> Prediction:
        scoring_input = self.preprocess(timeline)
        return self.postprocess(scoring_input, self.run_batch([scoring_input])[0])

    def score_journey(self, journey: Journey) -> Prediction:
        return self.score_timeline(self.build_timeline(journey))

    def warm_up(self, journey: Journey) -> None:
        """Run the model once, even if no task applies to `journey`."""
        self._engine([self.tokenizer.encode(self.build_record(journey).full_timeline)])

    def _get_refusal_reason(self, timeline: Timeline, report: CoverageReport) -> str | None:
        """Return the reason that no task is scored, or None."""
        if reason := get_ineligibility_reason(timeline):
            return reason
        if timeline.is_child and not self.artifact.card.cohort.children:
            return "the patient is a child, and the model was trained on adults"
        return self._support_check.check_journey(timeline, report)

    def _get_windows(
        self, timeline: Timeline, uncertainties: list[Uncertainty]
    ) -> dict[str, TaskWindow | str]:
        windows = {name: get_task_window(task, timeline) for name, task in self.tasks.items()}
        if uncertainties:
            for name, task in self.tasks.items():
                windows[name] = check_eligibility(task, windows[name], uncertainties)
        for name in self.artifact.card.support.task_days:
            if isinstance(windows[name], TaskWindow):
                windows[name] = self._support_check.check_task(name, timeline) or windows[name]
        return windows
