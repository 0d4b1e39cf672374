"""Journeys to explain, and their scores with entries removed."""

import math
from collections.abc import Collection, Iterable, Iterator
from itertools import cycle, islice
from random import Random
from typing import Any

from behrt import timestamps
from behrt.explain.explainer import Explainer
from behrt.explain.gradients import INITIAL_STEP_COUNT
from behrt.explain.options import ExplanationOptions
from behrt.inference.scorer import Scorer
from behrt.schema.journey import ENTRY_KINDS, Journey
from behrt.schema.prediction import Explanation, Reason
from behrt.sources.detection import open_source
from behrt.sources.source import Source
from behrt.timeline.timeline import PatientRecord


class ExplanationCase:
    """One task's prediction for one journey."""

    def __init__(self, scorer: Scorer, journey: Journey, task: str) -> None:
        self.scorer, self.journey, self.task = scorer, journey, task
        self.timeline = scorer.build_timeline(journey)
        self.prediction = scorer.score_timeline(self.timeline)
        score: Any = self.prediction["scores"][task]
        self.probability: float = score.get("probability", 0)

    @property
    def is_explainable(self) -> bool:
        return 0 < self.probability < 1

    def compute_explanation(
        self, explainer: Explainer, steps: int = INITIAL_STEP_COUNT
    ) -> Explanation:
        options = ExplanationOptions((self.task,))
        explainer.add_explanations(self.prediction, self.timeline, options, steps=steps)
        return self.prediction["explanations"][self.task]

    def compute_ablation_effect(self, entries: Iterable[Reason]) -> float:
        """Return the decrease in log-odds without `entries`, or NaN if the task stops applying."""
        paths = {path for entry in entries for path in entry["paths"]}
        ablated = ExplanationCase(self.scorer, _remove_entries(self.journey, paths), self.task)
        if not ablated.is_explainable:
            return math.nan
        return _compute_logit(self.probability) - _compute_logit(ablated.probability)


def sample_cases(scorer: Scorer, data: str, count: int) -> list[ExplanationCase]:
    """Sample live discharges, assigning the model's tasks to them in rotation."""
    journeys = list(islice(iter_live_discharges(open_source(data), scorer), 2000))
    Random(0).shuffle(journeys)
    cases = (
        ExplanationCase(scorer, journey, task)
        for journey, task in zip(journeys, cycle(scorer.tasks))
    )
    return list(islice((case for case in cases if case.is_explainable), count))


def iter_live_discharges(source: Source, scorer: Scorer) -> Iterator[Journey]:
    """Yield each journey as of the end of each stay that the patient survived."""
    for journey in source:
        record = PatientRecord(journey, scorer.tokenizer.catalog)
        for stay in record.full_timeline.stays:
            if stay.is_open or record.cut_at(stay.end).is_dead:
                continue
            past_visits = [
                visit
                for visit in journey.visits
                if timestamps.to_earliest_instant(visit.start) <= stay.end
            ]
            yield journey.model_copy(
                update={
                    "visits": past_visits,
                    "as_of": timestamps.to_datetime(stay.end),
                    "death_date": None,
                    "observed_until": None,
                }
            )


def list_removable_entries(explanation: Explanation) -> list[Reason]:
    return [entry for entry in explanation["entries"] if entry["feature"] in ENTRY_KINDS]


def _remove_entries(journey: Journey, paths: Collection[str]) -> Journey:
    visits = []
    for visit_index, visit in enumerate(journey.visits):
        remaining_entries: dict[str, Any] = {
            kind: [
                entry
                for entry_index, entry in enumerate(getattr(visit, kind))
                if f"visits[{visit_index}].{kind}[{entry_index}]" not in paths
            ]
            for kind in ENTRY_KINDS
        }
        visits.append(visit.model_copy(update=remaining_entries))
    return journey.model_copy(update={"visits": visits})


def _compute_logit(probability: float) -> float:
    return math.log(probability / (1 - probability))
