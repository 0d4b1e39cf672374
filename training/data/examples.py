"""Tokenized examples, stored in anonymous temporary files that even a killed process releases."""

import copy
import hashlib
import math
import tempfile
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from behrt.modeling.hazards import FloatArray
from behrt.tasks.labels import ObservedOutcome
from behrt.tokenization.encoded import FEATURE_DTYPE, POSITION_DTYPE, EncodedJourney
from training.data.array_table import ArrayTable, BoolArray, IndexArray
from training.data.future_codes import BITSET_BYTES
from training.data.outcomes import OutcomeTable

_FEATURES_PER_CHUNK = 2**22
_SCALAR_FIELDS = (
    ("phase_index", "i1"),
    ("is_child", "?"),
    ("future_codes", f"S{BITSET_BYTES}"),
    ("has_prolonged_stay", "?"),
    ("age", "f8"),
    ("is_in_stay", "?"),
    ("stay_days", "f8"),
)
"""The fields of `Example` that a record stores unchanged, with their dtypes."""


class Example(NamedTuple):
    encoded: EncodedJourney
    outcomes: Sequence[ObservedOutcome]
    """One per task."""
    patient_hash: int = 0
    phase_index: int = 0
    """An index into `ENCOUNTER_PHASES`."""
    is_child: bool = False
    future_codes: bytes = b""
    """The bitset from `FutureCodeEncoder`."""
    has_prolonged_stay: bool = False
    age: float = 0
    is_in_stay: bool = False
    stay_days: float = math.nan
    """Since admission if `is_in_stay`, else since the latest discharge; NaN with no stay."""


@dataclass(frozen=True, eq=False)
class ExampleMetadata(ArrayTable):
    """The fields of `Example` other than its tokens. The arrays have shape [examples]."""

    outcomes: OutcomeTable
    sequence_lengths: NDArray[np.int64]
    phase_indices: NDArray[np.int8]
    is_child: BoolArray
    future_codes: NDArray[np.bytes_]
    has_prolonged_stay: BoolArray
    ages: FloatArray
    is_in_stay: BoolArray
    stay_days: FloatArray


class PackedExamples(NamedTuple):
    """The storage format of `Examples`: three structured arrays."""

    positions: NDArray[np.void]
    features: NDArray[np.void]
    records: NDArray[np.void]
    """One per example: its metadata, and its ranges in `positions` and `features`."""


def pack_examples(examples: Sequence[Example], task_count: int) -> PackedExamples:
    outcomes = OutcomeTable.from_rows(
        [example.patient_hash for example in examples],
        [example.outcomes for example in examples],
        task_count,
    )
    sequences = [example.encoded for example in examples]
    records = np.zeros(len(examples), _make_record_dtype(task_count))
    records["position_count"] = [len(sequence.positions) for sequence in sequences]
    records["feature_count"] = [len(sequence.features) for sequence in sequences]
    records["patient_hash"] = outcomes.patient_hashes
    records["elapsed_days"] = outcomes.elapsed_days
    records["end_days"] = outcomes.end_days
    records["has_event"] = outcomes.has_event
    for name, _ in _SCALAR_FIELDS:
        records[name] = [getattr(example, name) for example in examples]
    positions = b"".join(sequence.positions.tobytes() for sequence in sequences)
    features = b"".join(sequence.features.tobytes() for sequence in sequences)
    return PackedExamples(
        np.frombuffer(positions, POSITION_DTYPE), np.frombuffer(features, FEATURE_DTYPE), records
    )


class _ArrayFile:
    """An append-only array in a temporary file."""

    def __init__(self, dtype: np.dtype[np.void]) -> None:
        self.length = 0
        self._dtype = dtype
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append_array(self, array: NDArray[np.void]) -> None:
        self._file.write(array.tobytes())
        self.length += len(array)

    def map_array(self) -> NDArray[np.void]:
        if not self.length:
            return np.zeros(0, self._dtype)
        self._file.flush()
        return np.asarray(np.memmap(self._file, self._dtype, "r"))


class Examples:
    """A memory-mapped store. Every call of `extend` must precede the first read."""

    def __init__(self, task_count: int) -> None:
        self._position_file = _ArrayFile(POSITION_DTYPE)
        self._feature_file = _ArrayFile(FEATURE_DTYPE)
        self._record_file = _ArrayFile(_make_record_dtype(task_count))
        self.digest = hashlib.sha256()
        self.soft_labels: NDArray[np.float32] | None = None
        """The teachers' probabilities, with shape [examples, tasks]; NaN where there is none."""

    def __len__(self) -> int:
        return len(self._arrays.records)

    def extend(self, packed: PackedExamples) -> None:
        positions, features, records = packed
        for file, offset_field, counts in (
            (self._position_file, "position_offset", records["position_count"]),
            (self._feature_file, "feature_offset", records["feature_count"]),
        ):
            records[offset_field] = file.length + counts.cumsum() - counts
        self._position_file.append_array(positions)
        self._feature_file.append_array(features)
        self._record_file.append_array(records)
        for array in packed:
            self.digest.update(array.tobytes())

    @property
    def metadata(self) -> ExampleMetadata:
        records = self._arrays.records
        return ExampleMetadata(
            outcomes=OutcomeTable(
                patient_hashes=records["patient_hash"],
                elapsed_days=records["elapsed_days"],
                end_days=records["end_days"],
                has_event=records["has_event"],
            ),
            sequence_lengths=records["position_count"],
            phase_indices=records["phase_index"],
            is_child=records["is_child"],
            future_codes=records["future_codes"],
            has_prolonged_stay=records["has_prolonged_stay"],
            ages=records["age"],
            is_in_stay=records["is_in_stay"],
            stay_days=records["stay_days"],
        )

    def select_supervised(self, soft_labels: NDArray[np.float32]) -> Self:
        """Return the examples that have a label or a soft label, with `soft_labels` attached."""
        has_soft_label = ~np.isnan(soft_labels).all(axis=1)
        is_supervised = has_soft_label | self.metadata.outcomes.is_labeled.any(axis=1)
        subset = copy.copy(self)
        if not is_supervised.all():
            subset._arrays = self._arrays._replace(records=self._arrays.records[is_supervised])
        subset.soft_labels = soft_labels[is_supervised] if has_soft_label.any() else None
        return subset

    def read_padded(self, rows: IndexArray) -> tuple[NDArray[np.void], NDArray[np.void]]:
        """Return the positions and the features of `rows`, each zero-padded to its longest row."""
        positions, features, records = self._arrays
        records = records[rows]
        return (
            _gather_ranges(positions, records["position_offset"], records["position_count"]),
            _gather_ranges(features, records["feature_offset"], records["feature_count"]),
        )

    def sort_rows_by_length(self, max_rows: int | None = None) -> IndexArray:
        """Return the indices of the first `max_rows` examples, shortest first."""
        return np.argsort(self.metadata.sequence_lengths[:max_rows], kind="stable")

    def build_knowledge_pooling_matrix(self, knowledge_row_count: int) -> csr_array:
        """Return the [examples, knowledge rows] matrix that averages an example's vectors."""
        positions, _, records = self._arrays
        lengths = records["position_count"]
        weights = np.repeat(1 / (lengths - 1), lengths).astype(np.float32)
        offsets = np.append(records["position_offset"], len(positions))
        shape = (len(records), knowledge_row_count)
        return csr_array((weights, positions["row"].copy(), offsets), shape=shape)

    def sum_feature_weights(self, vocabulary_size: int) -> FloatArray:
        """Return each token's total absolute weight as a feature, over all examples."""
        features, totals = self._arrays.features, np.zeros(vocabulary_size)
        for start in range(0, len(features), _FEATURES_PER_CHUNK):
            chunk = features[start : start + _FEATURES_PER_CHUNK]
            totals += np.bincount(chunk["token"], np.abs(chunk["weight"]), vocabulary_size)
        return totals

    @cached_property
    def _arrays(self) -> PackedExamples:
        files = (self._position_file, self._feature_file, self._record_file)
        return PackedExamples(*(file.map_array() for file in files))


def _gather_ranges(
    array: NDArray[np.void], offsets: IndexArray, lengths: IndexArray
) -> NDArray[np.void]:
    columns = np.arange(lengths.max())
    # NumPy copies structured elements field by field; raw bytes are several times faster.
    raw_elements = array.view(f"V{array.itemsize}")
    gathered = raw_elements.take(offsets[:, None] + columns, mode="clip")
    gathered[columns >= lengths[:, None]] = bytes(array.itemsize)
    return gathered.view(array.dtype)


def _make_record_dtype(task_count: int) -> np.dtype[np.void]:
    return np.dtype(
        [
            ("position_offset", np.int64),
            ("position_count", np.int64),
            ("feature_offset", np.int64),
            ("feature_count", np.int64),
            ("patient_hash", np.uint64),
            ("elapsed_days", np.float64, (task_count,)),
            ("end_days", np.float64, (task_count,)),
            ("has_event", np.bool_, (task_count,)),
            *_SCALAR_FIELDS,
        ]
    )
