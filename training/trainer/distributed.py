"""Data-parallel training under `torchrun`. Without it, these functions act on one process.

Every process prepares the same examples and takes its shard of each batch. Only the main process
logs and writes files.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import cast

import torch
from accelerate import PartialState
from accelerate.utils import broadcast_object_list

_COLLECTIVE_TIMEOUT = timedelta(days=1)
"""The other processes wait while the main process embeds descriptions or fits the teachers."""


def _get_state() -> PartialState:
    """Return accelerate's singleton. The first call initializes the process group."""
    return PartialState(cpu=not torch.cuda.is_available(), timeout=_COLLECTIVE_TIMEOUT)


def get_world_size() -> int:
    return int(_get_state().num_processes)


def is_main_process() -> bool:
    return bool(_get_state().is_main_process)


@contextmanager
def join_process_group() -> Iterator[None]:
    _get_state()
    yield
    _get_state().wait_for_everyone()
    _get_state().destroy_process_group()


def run_on_main_process[T](function: Callable[[], T]) -> T:
    """Call `function` on the main process, and return its result on every process."""
    (result,) = broadcast_object_list([function() if is_main_process() else None])
    return cast(T, result)
