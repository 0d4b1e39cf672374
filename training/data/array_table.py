"""A base class for dataclasses whose fields are arrays with a common first axis."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

type BoolArray = NDArray[np.bool_]
type IndexArray = NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class ArrayTable:
    """Every field is an array or a nested table, with one row per example."""

    def __len__(self) -> int:
        return len(self._list_columns()[0])

    def __getitem__(self, rows: IndexArray | BoolArray | slice) -> Self:
        return type(self)(*(column[rows] for column in self._list_columns()))

    @classmethod
    def concatenate(cls, tables: Sequence[Self]) -> Self:
        """Join the rows of one or more `tables`."""
        columns = []
        for chunks in zip(*(table._list_columns() for table in tables), strict=True):
            is_nested = isinstance(chunks[0], ArrayTable)
            columns.append(chunks[0].concatenate(chunks) if is_nested else np.concatenate(chunks))
        return cls(*columns)

    def _list_columns(self) -> list[Any]:
        return [getattr(self, field.name) for field in fields(self)]
