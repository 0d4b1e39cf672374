"""A prediction's explanations, at ExBEHRT's three levels: by entry, by feature and by visit."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch

from behrt import timestamps
from behrt.artifacts.artifact import Artifact
from behrt.explain.gradients import INITIAL_STEP_COUNT, ExpectedGradients, InputAttributions
from behrt.explain.options import ExplanationOptions
from behrt.explain.provenance import InputLocation, InputOrigin, InputProvenance, format_visit_path
from behrt.modeling.hazards import FloatArray
from behrt.schema.prediction import (
    AttendedPosition,
    Attention,
    Attribution,
    Explanation,
    Prediction,
    Reason,
    VisitAttribution,
)
from behrt.tasks.eligibility import TaskWindow, get_task_window
from behrt.timeline.encounters import Encounter
from behrt.timeline.timeline import Timeline
from behrt.tokenization.vocabulary import NO_DIAGNOSIS, SEP

_SPECIAL_TOKEN_DESCRIPTIONS = {NO_DIAGNOSIS: "A visit with no diagnosis", SEP: "The end of a visit"}


class _Contribution(NamedTuple):
    """One input's attribution at one visit, reduced over the embedding dimensions."""

    location: InputLocation
    signed_sum: float
    absolute_sum: float


class Explainer:
    def __init__(self, artifact: Artifact, cuda: bool = False) -> None:
        # Callers run one process per core. One thread also makes the summation order deterministic.
        torch.set_num_threads(1)
        device = "cuda" if cuda and torch.cuda.is_available() else "cpu"
        self.gradients = ExpectedGradients(artifact, device)
        self._artifact, self._descriptions = artifact, artifact.load_descriptions()

    def trace_inputs(self, timeline: Timeline) -> InputProvenance:
        return InputProvenance(timeline, self._artifact.tokenizer, self._descriptions)

    def add_explanations(
        self,
        prediction: Prediction,
        timeline: Timeline,
        options: ExplanationOptions,
        deadline: float = math.inf,
        steps: int = INITIAL_STEP_COUNT,
    ) -> None:
        """Add explanations of `options.tasks` to `prediction`, in order and in place.

        Stop before a task that is expected to end after `deadline`, a `time.monotonic` value.
        `steps` is the initial number of quadrature points on each path.
        """
        probabilities = {
            task_name: score["probability"]
            for task_name, score in prediction["scores"].items()
            if score["status"] == "ok"
        }
        explanations = prediction.setdefault("explanations", {}) if options.tasks else {}
        if not probabilities:
            return
        provenance = self.trace_inputs(timeline)
        journey = self.gradients.embed_journey(provenance)
        max_task_seconds = 0.0
        for task_name in options.tasks:
            probability = probabilities.get(task_name, 0)
            if not 0 < probability < 1:
                continue  # The task does not apply, or its log-odds are infinite.
            start_time = time.monotonic()
            if start_time + max_task_seconds > deadline:
                break
            window = get_task_window(self._artifact.tasks[task_name], timeline)
            assert isinstance(window, TaskWindow)
            attributions = self.gradients.compute_attributions(
                journey, task_name, window.elapsed_days, steps
            )
            explanations[task_name] = _build_explanation(
                provenance, timeline, attributions, probability
            )
            max_task_seconds = max(max_task_seconds, time.monotonic() - start_time)
        if options.attention:
            weights = self.gradients.compute_attention_weights(journey).round(6).tolist()
            prediction["attention"] = Attention(
                slots=_describe_positions(provenance), heads=weights
            )


def _build_explanation(
    provenance: InputProvenance,
    timeline: Timeline,
    attributions: InputAttributions,
    probability: float,
) -> Explanation:
    contributions = _sum_by_location(provenance, attributions)
    baseline_log_odds = attributions.baseline_log_odds
    total_magnitude = sum(contribution.absolute_sum for contribution in contributions)
    if not math.isfinite(baseline_log_odds + total_magnitude):
        raise FloatingPointError("An attribution is not finite")

    encounters = [None, *provenance.encounters]
    by_origin: dict[InputOrigin, list[_Contribution]] = defaultdict(list)
    by_visit: list[list[_Contribution]] = [[] for _ in encounters]
    for contribution in contributions:
        by_origin[contribution.location.origin].append(contribution)
        by_visit[contribution.location.visit_number].append(contribution)
    reasons = [_build_reason(origin, group) for origin, group in by_origin.items()]
    reasons.sort(key=lambda reason: -abs(reason["attribution"]))
    log_odds_change = math.log(probability / (1 - probability)) - baseline_log_odds
    return Explanation(
        method="expected_gradients",
        baseline_probability=float(f"{1 / (1 + math.exp(-baseline_log_odds)):.7g}"),
        residual=round(log_odds_change - sum(reason["attribution"] for reason in reasons), 6),
        entries=reasons,
        by_feature=_sum_by_feature(contributions),
        by_visit=[
            _build_visit_attribution(encounter, timeline, group)
            for encounter, group in zip(encounters, by_visit, strict=True)
        ],
    )


def _sum_by_location(
    provenance: InputProvenance, attributions: InputAttributions
) -> list[_Contribution]:
    vector_size = attributions.positions.shape[1]
    vectors: dict[InputLocation, FloatArray] = defaultdict(lambda: np.zeros(vector_size))
    locations = (*provenance.position_locations, *provenance.feature_locations)
    rows = (*attributions.positions, *attributions.features)
    for location, row in zip(locations, rows, strict=True):
        if location:
            vectors[location][: len(row)] += row  # A feature has no knowledge dimensions.
    return [
        _Contribution(location, float(vector.sum()), float(np.abs(vector).sum()))
        for location, vector in vectors.items()
    ]


def _sum_contributions(contributions: list[_Contribution]) -> Attribution:
    signed_sum = sum((contribution.signed_sum for contribution in contributions), 0.0)
    absolute_sum = sum((contribution.absolute_sum for contribution in contributions), 0.0)
    return Attribution(attribution=round(signed_sum, 6), magnitude=round(absolute_sum, 6))


def _sum_by_feature(contributions: Iterable[_Contribution]) -> dict[str, Attribution]:
    groups = defaultdict(list)
    for contribution in contributions:
        groups[contribution.location.origin.feature].append(contribution)
    return {feature: _sum_contributions(group) for feature, group in groups.items()}


def _build_reason(origin: InputOrigin, contributions: list[_Contribution]) -> Reason:
    return Reason(
        path=origin.paths[0],
        paths=[*origin.paths],
        feature=origin.feature,
        code=origin.code,
        description=origin.description,
        value=origin.value,
        unit=origin.unit,
        **_sum_contributions(contributions),
    )


def _build_visit_attribution(
    encounter: Encounter | None, timeline: Timeline, contributions: list[_Contribution]
) -> VisitAttribution:
    """`encounter` is None for the inputs that describe the prediction time."""
    return VisitAttribution(
        path=format_visit_path(encounter) if encounter else "as_of",
        type=encounter.type if encounter else None,
        start=timestamps.format_instant(encounter.start if encounter else timeline.as_of),
        by_feature=_sum_by_feature(contributions),
        **_sum_contributions(contributions),
    )


def _describe_positions(provenance: InputProvenance) -> list[AttendedPosition]:
    positions = [AttendedPosition(path="as_of", code=None, description="The moment of prediction")]
    for index, token_id in enumerate(provenance.encoded.positions["token"][1:], start=1):
        if location := provenance.position_locations[index]:
            origin = location.origin
            path, code, description = origin.paths[0], origin.code, origin.description
        else:
            path = format_visit_path(provenance.encounters[provenance.visit_numbers[index] - 1])
            code, description = None, _SPECIAL_TOKEN_DESCRIPTIONS.get(token_id, "")
        positions.append(AttendedPosition(path=path, code=code, description=description))
    return positions
