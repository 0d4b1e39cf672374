"""Gradient-boosted trees on tabular features, for the baseline and for the teachers."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xgboost
from numpy.typing import NDArray
from scipy.sparse import csr_array, hstack

from behrt.modeling.hazards import FloatArray
from behrt.tasks.definitions import Task
from training.data.array_table import BoolArray
from training.data.outcomes import OutcomeTable, compute_horizon_labels

_MIN_COLUMN_SUPPORT = 10
"""A split on a column with fewer nonzero rows would fail nearly any `min_child_weight`."""
_MAX_TREES = 10_000


@dataclass(frozen=True, eq=False)
class TabularDataset:
    features: csr_array
    targets: NDArray[Any]
    """Binary labels or probabilities."""
    weights: FloatArray

    def select_rows(self, mask: BoolArray) -> Self:
        return type(self)(self.features[mask], self.targets[mask], self.weights[mask])

    def drop_unweighted_rows(self) -> Self:
        return self.select_rows(self.weights > 0)


def build_tabular_dataset(
    task: Task, outcomes: OutcomeTable, task_index: int, features: csr_array
) -> TabularDataset:
    """Append the elapsed days to `features`, since a risk is conditional on them."""
    labels = compute_horizon_labels(task, outcomes, task_index)
    elapsed_days = csr_array(outcomes.elapsed_days[:, [task_index]])
    all_features = hstack([features, elapsed_days], "csr")
    return TabularDataset(all_features, labels.is_positive, labels.weights)


class ColumnSelector:
    """Keeps the columns that are frequently nonzero in `train_features`."""

    def __init__(self, train_features: csr_array) -> None:
        columns, row_counts = np.unique(train_features.indices, return_counts=True)
        self._columns = columns[row_counts >= min(_MIN_COLUMN_SUPPORT, int(row_counts.max()))]

    def select_columns(self, features: csr_array) -> csr_array:
        # SciPy's column indexing allocates memory for every one of the 2**31 hashed columns.
        cells, column_count = features.tocoo(), len(self._columns)
        indices = np.searchsorted(self._columns, cells.col).clip(max=column_count - 1)
        is_selected = self._columns[indices] == cells.col
        coordinates = (cells.row[is_selected], indices[is_selected].astype(np.int32))
        shape = (features.shape[0], column_count)
        return csr_array((cells.data[is_selected], coordinates), shape=shape)


class BoosterTrainer:
    """Fits boosters with different hyperparameters on one dataset, which is binned once."""

    def __init__(
        self, train: TabularDataset, validation: TabularDataset, seed: int, bin_count: int = 256
    ) -> None:
        self._train = xgboost.QuantileDMatrix(
            train.features, train.targets, weight=train.weights, max_bin=bin_count
        )
        self._validation = xgboost.DMatrix(
            validation.features, validation.targets, weight=validation.weights
        )
        self._default_parameters = {
            "objective": "binary:logistic",
            "eval_metric": "logloss",
            "seed": seed,
            "subsample": 0.8,
            "colsample_bytree": 0.4,
            "max_bin": bin_count,
        }

    def fit(self, **parameters: float) -> xgboost.Booster:
        """Fit a booster, with early stopping on the validation loss."""
        early_stopping_rounds = round(4.5 / parameters["learning_rate"])
        return xgboost.train(
            self._default_parameters | parameters,
            self._train,
            _MAX_TREES,
            evals=[(self._validation, "validation")],
            callbacks=[
                xgboost.callback.EarlyStopping(rounds=early_stopping_rounds, save_best=True)
            ],
            verbose_eval=False,
        )


def predict_risks(booster: xgboost.Booster, features: csr_array) -> FloatArray:
    return np.asarray(booster.predict(xgboost.DMatrix(features)), float)
