"""The conversion of the encoder's logits into calibrated risks."""

from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np
from pydantic import BaseModel, PositiveFloat

from behrt.modeling.hazards import FloatArray, HazardLayout
from behrt.tasks.definitions import Tasks


class Calibration(BaseModel):
    """One task's affine map of its hazard logits."""

    slope: PositiveFloat
    intercepts: list[float]
    """One per interval."""


class Calibrator:
    """Shared by scoring, evaluation, the precision check and explanations.

    `logits` has shape [..., intervals] and `elapsed_days` [..., tasks]. Pass `xp=torch` with a
    tensor of logits to keep its gradients.
    """

    def __init__(self, tasks: Tasks, calibrations: Mapping[str, Calibration]) -> None:
        self.layout = HazardLayout(tasks)
        ordered = [calibrations[name] for name in tasks]
        slopes = np.array([calibration.slope for calibration in ordered])
        self._slopes = slopes[self.layout.task_indices]
        self._intercepts = np.concatenate([calibration.intercepts for calibration in ordered])
        self._horizon_indices = list(self.layout.horizon_indices.values())

    def compute_risk_curves(
        self, logits: Any, elapsed_days: FloatArray, xp: ModuleType = np
    ) -> Any:
        """Return the probability at the end of each interval, with shape [..., intervals]."""
        slopes, intercepts, remaining_fractions = (
            xp.asarray(array, device=logits.device)
            for array in (
                self._slopes,
                self._intercepts,
                self.layout.compute_remaining_fractions(elapsed_days),
            )
        )
        return self.layout.compute_risks(logits * slopes + intercepts, remaining_fractions, xp)

    def compute_horizon_risks(
        self, logits: Any, elapsed_days: FloatArray, xp: ModuleType = np
    ) -> Any:
        """Return each task's probability at its horizon, with shape [..., tasks]."""
        return self.compute_risk_curves(logits, elapsed_days, xp)[..., self._horizon_indices]
