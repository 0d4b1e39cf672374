"""An ordered parallel map over a source's partitions, with bounded memory."""

import multiprocessing
import os
import signal
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from itertools import chain, islice
from typing import Any

from tqdm import tqdm

from behrt.errors import InputError
from behrt.schema.journey import Journey
from behrt.sources.record_counts import RecordCounts
from behrt.sources.source import Partition, RejectedRecord, Source
from behrt.system.cpu_quota import count_usable_cores
from behrt.system.garbage_collection import reduce_collection_frequency

type Job[T] = Callable[[Iterator[Journey | RejectedRecord]], T]
_MIN_PARALLEL_PARTITIONS = 4
"""With fewer partitions, starting the worker processes costs more time than it saves."""

_worker_job: Job[Any]


def map_partitions[T](
    source: Source,
    job: Job[T],
    description: str,
    set_aside: Counter[str],
    affected_patients: Counter[str] | None = None,
) -> Iterator[T]:
    """Yield the result of `job` for each partition, in order.

    `job` must be picklable. `description` labels the progress bar. The counts of skipped rows are
    added to `set_aside`, and the counts of their patients to `affected_patients`.
    """
    total_count = 0
    with tqdm(desc=description, unit=" journeys", disable=None) as progress:
        for result, counts in _iter_results(source.iter_partitions(), job):
            total_count += counts.record_count
            progress.update(counts.record_count)
            set_aside.update(counts.set_aside)
            if affected_patients is not None:
                affected_patients.update(counts.affected_patients)
            yield result
    if not total_count:
        raise InputError(
            "; ".join([f"{source.name}: no journey in it", *source.format_row_counts(set_aside)])
        )


def _iter_results[T](
    partitions: Iterator[Partition], job: Job[T]
) -> Iterator[tuple[T, RecordCounts]]:
    first_partitions, core_count = (
        list(islice(partitions, _MIN_PARALLEL_PARTITIONS)),
        count_usable_cores(),
    )
    if len(first_partitions) < _MIN_PARALLEL_PARTITIONS or core_count == 1:
        yield from (
            _run_partition(partition, job) for partition in chain(first_partitions, partitions)
        )
        return
    # Forking would copy locks that Polars and torch threads hold.
    pool = ProcessPoolExecutor(
        core_count, multiprocessing.get_context("spawn"), _initialize_worker, (job,)
    )
    pending: deque[Future[tuple[T, RecordCounts]]] = deque()
    try:
        for partition in chain(first_partitions, partitions):
            pending.append(pool.submit(_run_partition, partition))
            if len(pending) > 2 * core_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _initialize_worker(job: Job[Any]) -> None:
    global _worker_job
    _worker_job = job
    reduce_collection_frequency(100_000)
    # A terminal signals the whole process group. The parent then stops the workers in order.
    for signal_number in (signal.SIGHUP, signal.SIGINT):
        signal.signal(signal_number, signal.SIG_IGN)

    def exit_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()


def _run_partition[T](partition: Partition, job: Job[T] | None = None) -> tuple[T, RecordCounts]:
    counts = RecordCounts()
    result = (job or _worker_job)(counts.count_records(partition(counts.set_aside)))
    return result, counts
