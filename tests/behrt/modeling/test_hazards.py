import numpy as np
import pytest
import torch

from behrt.modeling.hazards import HazardLayout, compute_negative_log_likelihood
from behrt.tasks.definitions import Task
from tests.journeys import TASKS


def make_layout(task_name):
    return HazardLayout({task_name: TASKS[task_name]})


def test_binary_task_risk_is_the_sigmoid_of_its_logit():
    logit = torch.tensor([0.7], dtype=torch.float64)
    risk = make_layout("hospital_mortality").compute_risks(logit, 1.0, torch)
    assert risk.item() == pytest.approx(torch.sigmoid(logit).item())


@pytest.mark.parametrize("has_event", [False, True])
def test_binary_task_loss_is_binary_cross_entropy(has_event):
    logit = torch.tensor([0.7], dtype=torch.float64)
    exposure = make_layout("hospital_mortality").compute_exposure(
        np.zeros(1), np.ones(1), np.array([has_event])
    )
    loss = compute_negative_log_likelihood(logit, *torch.tensor(exposure), torch)
    target = torch.full_like(logit, has_event)
    expected = torch.nn.functional.binary_cross_entropy_with_logits(logit, target)
    assert loss.item() == pytest.approx(expected.item())


def test_exposure_separates_survived_time_from_the_event_interval():
    layout = HazardLayout({"death": Task(outcome="death", horizon_days=30, curve_days=(10, 20))})
    exposure = layout.compute_exposure(
        elapsed_days=np.array([[5.0], [5.0]]),
        end_days=np.array([[12.0], [12.0]]),
        has_event=np.array([[True], [False]]),
    )
    expected_with_event = [[0.5, 0, 0], [0, 1, 0]]
    expected_if_censored = [[0.5, 0.2, 0], [0, 0, 0]]
    np.testing.assert_allclose(exposure, [expected_with_event, expected_if_censored])


def test_risk_is_conditioned_on_elapsed_days():
    layout = make_layout("length_of_stay")
    logits = np.linspace(-2, 1, len(layout.task_indices))
    day_0_risks, day_2_risks = (
        layout.compute_risks(logits, layout.compute_remaining_fractions(np.array([elapsed_days])))
        for elapsed_days in (0, 2)
    )
    assert day_2_risks[:2].tolist() == [1, 1]
    np.testing.assert_allclose(day_2_risks[2:], day_0_risks[2:] / day_0_risks[1])


def test_unlabeled_example_has_zero_loss():
    layout = make_layout("mortality")
    exposure = layout.compute_exposure(np.zeros(1), np.zeros(1), np.zeros(1, bool))
    losses = compute_negative_log_likelihood(np.ones(len(layout.task_indices)), *exposure, np)
    assert losses.sum() == pytest.approx(0, abs=1e-9)
