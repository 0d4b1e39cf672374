import numpy as np
import pytest

from training.evaluation.calibration import fit_calibration


def fit_overconfident_logits(patient_count):
    rng = np.random.default_rng(0)
    true_logits = rng.normal(-2, 1, (patient_count, 1))
    has_event = rng.logistic(size=true_logits.shape) < true_logits
    overconfident = (2 * true_logits + 1).astype(np.float32)
    return fit_calibration(
        overconfident,
        np.stack([~has_event, has_event], axis=1).astype(np.float32),
        np.arange(patient_count),
    )


def test_calibration_recovers_the_true_slope_and_intercept():
    calibration = fit_overconfident_logits(40_000)
    assert (calibration.slope, *calibration.intercepts) == pytest.approx((0.5, -0.5), abs=0.06)


def test_small_sample_keeps_the_slope_near_one():
    assert 0.7 < fit_overconfident_logits(8).slope < 1.4
