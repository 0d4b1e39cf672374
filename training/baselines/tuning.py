"""Logistic regression and XGBoost baselines, each tuned on the validation split."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import xgboost
from scipy import sparse
from scipy.sparse import csr_array
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from tqdm import tqdm

from behrt.modeling.hazards import FloatArray
from behrt.schema.journey import Split
from behrt.system.console import log_info
from behrt.tasks.definitions import Tasks
from behrt.tasks.splits import SPLITS
from training.baselines.boosting import (
    BoosterTrainer,
    ColumnSelector,
    TabularDataset,
    build_tabular_dataset,
    predict_risks,
)
from training.data.outcomes import compute_horizon_labels
from training.evaluation.dataset import EvaluationSplit
from training.options import MIN_EVENTS

_MAX_DEPTHS = (2, 3, 4, 6, 8, 11)
_MIN_CHILD_WEIGHTS = (0.3, 1, 3, 10, 30, 100)
_SEARCH_LEARNING_RATE, _FINAL_LEARNING_RATE = 0.15, 0.03


class BaselineResult(NamedTuple):
    risks: FloatArray
    """For the test examples."""
    hyperparameters: dict[str, float]


def fit_baselines(
    tasks: Tasks, splits: dict[Split, EvaluationSplit]
) -> dict[str, dict[str, BaselineResult]]:
    """Return the results by task and model, for tasks with enough events in every split."""
    results = {}
    outcomes = {split: splits[split].examples.outcomes for split in SPLITS}
    progress = tqdm(tasks.items(), "Baselines", unit="task", disable=None)
    for task_index, (name, task) in enumerate(progress):
        if not all(
            compute_horizon_labels(task, outcomes[split], task_index).has_min_events(MIN_EVENTS)
            for split in SPLITS
        ):
            log_info(
                f"No baselines for {name}: each split needs {MIN_EVENTS} patients with each outcome"
            )
            continue
        train, validation, test = (
            build_tabular_dataset(task, outcomes[split], task_index, splits[split].features)
            for split in SPLITS
        )
        train, validation = train.drop_unweighted_rows(), validation.drop_unweighted_rows()
        selector = ColumnSelector(train.features)
        train, validation, test = (
            replace(dataset, features=selector.select_columns(dataset.features))
            for dataset in (train, validation, test)
        )
        results[name] = {
            "Logistic regression": _tune_logistic_regression(train, validation, test.features),
            "XGBoost": _tune_xgboost(train, validation, test.features),
        }
    return results


def _tune_logistic_regression(
    train: TabularDataset, validation: TabularDataset, test_features: csr_array
) -> BaselineResult:
    """Weaken the regularization until the validation loss stops decreasing."""
    thresholds = _compute_decile_thresholds(train.features)
    train_inputs, validation_inputs, test_inputs = (
        _binarize_features(features, thresholds)
        for features in (train.features, validation.features, test_features)
    )
    model = LogisticRegression(max_iter=300, warm_start=True)
    best_result, best_loss = BaselineResult(np.zeros(0), {}), np.inf
    for inverse_penalty in np.geomspace(0.001, 10, 13):
        model.set_params(alpha=1 / inverse_penalty).fit(train_inputs, train.targets, train.weights)
        risks = model.predict_proba(validation_inputs)[:, 1]
        loss = log_loss(validation.targets, risks, sample_weight=validation.weights)
        if loss >= best_loss:
            break
        test_risks = model.predict_proba(test_inputs)[:, 1]
        best_result = BaselineResult(test_risks, {"C": float(f"{inverse_penalty:.2g}")})
        best_loss = loss
    return best_result


def _compute_decile_thresholds(features: csr_array) -> FloatArray:
    """Return [columns, 10]: -inf, the distinct deciles of nonzero values, and +inf as padding."""
    by_column, quantiles = features.tocsc(), np.linspace(0.1, 1, 9, endpoint=False)
    thresholds = np.full((features.shape[1], len(quantiles) + 1), np.inf)
    for column, values in enumerate(np.split(by_column.data, by_column.indptr[1:-1])):
        deciles = np.unique(np.quantile(values, quantiles, method="lower"))
        thresholds[column, : len(deciles) + 1] = (-np.inf, *deciles)
    return thresholds


def _binarize_features(features: csr_array, thresholds: FloatArray) -> csr_array:
    """Encode each value by the thresholds that it exceeds, which makes the model scale-free."""
    blocks = []
    for column_thresholds in thresholds.T:
        block = features.copy()
        block.data = (block.data > column_thresholds[block.indices]).astype(np.float32)
        block.eliminate_zeros()
        blocks.append(block)
    return sparse.hstack(blocks, format="csr")


def _tune_xgboost(
    train: TabularDataset, validation: TabularDataset, test_features: csr_array
) -> BaselineResult:
    """Hill-climb the grid of depth and child weight, then try a lower learning rate."""
    trainer = BoosterTrainer(train, validation, seed=0)

    def get_parameters(grid_point: tuple[int, int], learning_rate: float) -> dict[str, float]:
        depth_index, weight_index = grid_point
        return {
            "max_depth": _MAX_DEPTHS[depth_index],
            "min_child_weight": _MIN_CHILD_WEIGHTS[weight_index],
            "learning_rate": learning_rate,
        }

    @cache
    def fit_booster(grid_point: tuple[int, int], learning_rate: float) -> xgboost.Booster:
        return trainer.fit(**get_parameters(grid_point, learning_rate))

    previous_point, best_point = None, (2, 1)
    while best_point != previous_point:
        previous_point = best_point
        best_point = min(
            _list_neighborhood(*best_point),
            key=lambda point: fit_booster(point, _SEARCH_LEARNING_RATE).best_score,
        )
    learning_rate = min(
        (_SEARCH_LEARNING_RATE, _FINAL_LEARNING_RATE),
        key=lambda rate: fit_booster(best_point, rate).best_score,
    )
    booster = fit_booster(best_point, learning_rate)
    parameters = get_parameters(best_point, learning_rate) | {"trees": booster.num_boosted_rounds()}
    return BaselineResult(predict_risks(booster, test_features), parameters)


def _list_neighborhood(depth_index: int, weight_index: int) -> list[tuple[int, int]]:
    """Return a grid point, followed by its neighbors."""
    return [
        (depth_index + depth_step, weight_index + weight_step)
        for depth_step, weight_step in ((0, 0), (-1, 0), (1, 0), (0, -1), (0, 1))
        if 0 <= depth_index + depth_step < len(_MAX_DEPTHS)
        and 0 <= weight_index + weight_step < len(_MIN_CHILD_WEIGHTS)
    ]
