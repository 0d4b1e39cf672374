"""Length-grouped batches. Order and noise depend only on the seed and the epoch.

That makes a resumed run bit-exact.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch.utils.data import Dataset, Sampler

from training.data.examples import Examples
from training.trainer.objectives import Objective

_BATCHES_PER_BUCKET = 32


class ExampleIndex(NamedTuple):
    examples: Examples
    row: int
    epoch: int | None
    """None in validation, where every pass must produce the same batches."""


class TrainingDataset(Dataset[ExampleIndex]):
    """Indexed by `epoch * len(examples) + row`, as `LengthGroupedSampler` yields."""

    def __init__(self, examples: Examples) -> None:
        self.examples = examples

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, index: int) -> ExampleIndex:
        epoch, row = divmod(index, len(self))
        return ExampleIndex(self.examples, row, epoch)


class LengthGroupedSampler(Sampler[int]):
    """Shuffles the examples, sorts them by length within buckets, and shuffles the batches."""

    def __init__(self, examples: Examples, batch_size: int, seed: int) -> None:
        self.examples, self.batch_size, self.seed, self.epoch = examples, batch_size, seed, 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return len(self.examples)

    def __iter__(self) -> Iterator[int]:
        rng = np.random.default_rng((self.seed, self.epoch))
        rows = rng.permutation(len(self))
        batched_count = len(rows) - len(rows) % self.batch_size
        buckets = np.arange(batched_count) // (self.batch_size * _BATCHES_PER_BUCKET)
        lengths = self.examples.metadata.sequence_lengths[rows[:batched_count]]
        batches = rows[np.lexsort((lengths, buckets))].reshape(-1, self.batch_size)
        rows[:batched_count] = rng.permutation(batches).ravel()
        return map(int, rows + self.epoch * len(self))


def collate_batch(
    objective: Objective, seed: int, indices: list[ExampleIndex]
) -> dict[str, torch.Tensor]:
    examples, first_row, epoch = indices[0]
    rng = np.random.default_rng((seed, first_row, epoch or 0))
    rows = np.array([index.row for index in indices])
    batch = objective.build_batch(examples, rows, rng, is_training=epoch is not None)
    return {name: torch.from_numpy(array) for name, array in batch.items()}
