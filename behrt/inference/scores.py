"""One task's risk curve, formatted as a score of the response."""

import math

from behrt import timestamps
from behrt.schema.prediction import CurvePoint, Score, ScoreWindow
from behrt.tasks.definitions import Task
from behrt.tasks.eligibility import TaskWindow


def build_score(task: Task, window: TaskWindow, risks: list[float]) -> Score:
    """`risks` holds the probability at each of `task.edges`."""
    start, horizon_days = window.origin, task.horizon_days
    curve: list[CurvePoint] = [
        {"days": days, "probability": risk} for days, risk in zip(task.edges, risks, strict=True)
    ]
    end = None
    if start is not None and horizon_days:
        end = start + round(horizon_days * timestamps.DAY)
    score = Score(
        status="ok",
        probability=risks[task.edges.index(task.horizon)],
        horizon_days=horizon_days,
        curve=curve if horizon_days else [],
        window=ScoreWindow(
            start=None if start is None else timestamps.format_instant(start),
            end=None if end is None else timestamps.format_instant(end),
        ),
    )
    if task.is_duration:
        score["median_days"] = _compute_median_days(window.elapsed_days, curve)
    return score


def _compute_median_days(elapsed_days: float, curve: list[CurvePoint]) -> float | None:
    """Find where a survival curve crosses 0.5, given a constant hazard within each interval."""
    start_day, start_survival = elapsed_days, 1.0
    for point in curve:
        end_survival = point["probability"]
        if end_survival <= 0.5:
            interval_hazard = math.log(start_survival / max(end_survival, 1e-7))
            fraction = math.log(start_survival / 0.5) / interval_hazard
            return round(start_day + fraction * (point["days"] - start_day), 2)
        start_day, start_survival = max(start_day, point["days"]), end_survival
    return None
