"""Batch scoring with per-journey error isolation, shared by the workers and `app.score`."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from app.problems import Problem, convert_error_to_problem, format_traceback, make_problem
from behrt.errors import InputError
from behrt.explain.options import ExplanationOptions
from behrt.inference.scorer import Logits, Scorer, ScoringInput
from behrt.schema.prediction import Prediction
from behrt.timeline.timeline import Timeline

if TYPE_CHECKING:
    from behrt.explain.explainer import Explainer


@dataclass(frozen=True, slots=True)
class Failure:
    """The error that replaces one item of a batch."""

    problem: Problem


def call_isolated[T](function: Callable[..., T], *arguments: object) -> T | Failure:
    """Return `function(*arguments)`, or a `Failure` if it raises or an argument is a `Failure`."""
    for argument in arguments:
        if isinstance(argument, Failure):
            return argument
    try:
        return function(*arguments)
    except InputError as error:
        return Failure(convert_error_to_problem(error))
    except Exception as error:
        logging.getLogger("behrt").error("Scoring failed: %s", format_traceback(error))
        return Failure(make_problem(500, "Scoring failed; the log has the traceback"))


def score_timelines(
    scorer: Scorer, timelines: Sequence[Timeline | Failure]
) -> list[Prediction | Failure]:
    """Score `timelines` as one batch, preserving their order.

    Each stage runs on the whole batch before the next, because inference evicts the CPU cache.
    """
    inputs = [call_isolated(scorer.preprocess, timeline) for timeline in timelines]
    valid_inputs = [item for item in inputs if not isinstance(item, Failure)]
    logits = iter(_run_batch_isolated(scorer, valid_inputs))
    return [
        item if isinstance(item, Failure) else call_isolated(scorer.postprocess, item, next(logits))
        for item in inputs
    ]


def explain_prediction(
    explainer: "Explainer",
    prediction: Prediction | Failure,
    timeline: Timeline | Failure,
    options: ExplanationOptions,
    deadline: float = math.inf,
) -> Prediction | Failure:
    """Add explanations to `prediction`, or return the `Failure` that prevented it."""
    result = call_isolated(explainer.add_explanations, prediction, timeline, options, deadline)
    return result if isinstance(result, Failure) else prediction


def _run_batch_isolated(scorer: Scorer, inputs: list[ScoringInput]) -> Sequence[Logits | Failure]:
    result = call_isolated(scorer.run_batch, inputs)
    if not isinstance(result, Failure):
        return result
    # A 503 means that the GPU batcher is unavailable, which no single input explains.
    if len(inputs) == 1 or result.problem["status"] == 503:
        return [result] * len(inputs)
    return [_run_batch_isolated(scorer, [item])[0] for item in inputs]
