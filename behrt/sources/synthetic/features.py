"""The simulation's features, and log-linear models over a matrix of them."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from behrt.sources.synthetic.parameters import PARAMETERS

TRAITS: list[str] = PARAMETERS["traits"]
CONDITIONS, CAUSES = list(PARAMETERS["conditions"]), list(PARAMETERS["causes"])
STAY_FEATURES = ["recent", "severity", "worsening", "icu", *CAUSES]
FEATURES = ["age", "male", "smoker", "obese", "stays", *TRAITS, *CONDITIONS, *STAY_FEATURES]
FEATURE_INDEX = {name: index for index, name in enumerate(FEATURES)}

FloatMatrix = NDArray[np.float32]


def get_column_slice(names: Sequence[str]) -> slice:
    return slice(FEATURE_INDEX[names[0]], FEATURE_INDEX[names[-1]] + 1)


class LogLinearModel:
    """Evaluates several effect tables of `parameters.toml` in one matrix product."""

    def __init__(self, *tables: dict[str, float]) -> None:
        self._intercepts = np.log([table["base"] for table in tables], dtype=np.float32)
        self._coefficients = np.zeros((len(FEATURES), len(tables)), np.float32)
        self._interactions = []
        for index, table in enumerate(tables):
            for name, factor in table.items():
                if "*" in name:
                    first_column, second_column = (
                        FEATURE_INDEX[feature] for feature in name.split("*")
                    )
                    self._interactions.append(
                        (index, first_column, second_column, math.log(factor))
                    )
                elif name != "base":
                    self._coefficients[FEATURE_INDEX[name], index] = math.log(factor)

    def __call__(self, features: FloatMatrix) -> FloatMatrix:
        """Return the logarithm of each table's quantity, with shape [patients, tables]."""
        log_values: FloatMatrix = features @ self._coefficients + self._intercepts
        for index, first_column, second_column, coefficient in self._interactions:
            log_values[:, index] += (
                coefficient * features[:, first_column] * features[:, second_column]
            )
        return log_values
