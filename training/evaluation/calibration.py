"""Fitting a task's calibration slope and intercepts on held-out patients."""

import numpy as np
import torch
from numpy.typing import NDArray

from behrt.modeling.calibration import Calibration
from behrt.modeling.hazards import compute_negative_log_likelihood

_PRIOR_STD = 0.5
"""Of the log slope and the shared shift. With few events, the fit stays near the identity."""
_INTERVAL_SHIFT_SCALE = 0.3
"""The relative prior scale of each interval's shift, which adapts the curve's shape to a site."""


def fit_calibration(
    logits: NDArray[np.float32], exposure: NDArray[np.float32], patient_hashes: NDArray[np.uint64]
) -> Calibration:
    """`logits` has shape [examples, intervals], and `exposure` [examples, 2, intervals]."""
    is_labeled = exposure.any(axis=(1, 2))
    if not is_labeled.any():
        return Calibration(slope=1.0, intercepts=[0.0] * logits.shape[1])
    raw_logits = torch.tensor(logits[is_labeled], dtype=torch.float64)
    survived_exposure, event_exposure = torch.tensor(exposure[is_labeled]).double().unbind(1)
    # The slope acts on centered logits; otherwise the intervals' widths alone would fix it at 1.
    mean_logits = raw_logits.mean(dim=0)
    # One patient's examples are correlated, so the likelihood is down-weighted.
    likelihood_weight = (len(np.unique(patient_hashes[is_labeled])) / is_labeled.sum()) ** 0.5

    parameters = torch.zeros(2 + raw_logits.shape[1], dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS([parameters], max_iter=100, line_search_fn="strong_wolfe")

    def unpack_parameters() -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Return the slope, the shared shift and the intervals' shifts."""
        return parameters[0].exp(), parameters[1], _INTERVAL_SHIFT_SCALE * parameters[2:]

    def compute_loss() -> torch.Tensor:
        optimizer.zero_grad()
        slope, shift, interval_shifts = unpack_parameters()
        calibrated = mean_logits + slope * (raw_logits - mean_logits) + shift + interval_shifts
        losses = compute_negative_log_likelihood(
            calibrated, survived_exposure, event_exposure, torch
        )
        penalty = (parameters / _PRIOR_STD).square().sum() / 2
        loss: torch.Tensor = (likelihood_weight * losses.sum() + penalty) / len(raw_logits)
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    slope, shift, interval_shifts = unpack_parameters()
    intercepts = (1 - slope) * mean_logits + (shift + interval_shifts)
    return Calibration(slope=slope.item(), intercepts=intercepts.tolist())
