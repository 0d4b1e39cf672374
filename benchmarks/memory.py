"""The resident memory of a process and its descendants."""

import subprocess
from contextlib import suppress
from typing import Any

import psutil


def list_process_tree(pid: int) -> list[psutil.Process]:
    """Return the process `pid`, then its descendants."""
    root = psutil.Process(pid)
    return [root, *root.children(recursive=True)]


def measure_rss_megabytes(pid: int) -> float:
    return float(sum(process.memory_info().rss for process in list_process_tree(pid)) / 1e6)


def sample_rss_until_exit(process: subprocess.Popen[Any], interval_seconds: float) -> list[float]:
    """Return the megabytes of the process tree at every `interval_seconds`."""
    samples = []
    while process.poll() is None:
        with suppress(psutil.Error):
            samples.append(measure_rss_megabytes(process.pid))
        with suppress(subprocess.TimeoutExpired):
            process.wait(interval_seconds)
    return samples


def compute_quarter_peaks(samples: list[float]) -> list[float]:
    """Return the maximum of each quarter of `samples`, or NaN if a quarter is empty."""
    count = len(samples)
    quarters = (samples[count * index // 4 : count * (index + 1) // 4] for index in range(4))
    return [max(quarter, default=float("nan")) for quarter in quarters]


def format_quarter_peaks(samples: list[float]) -> str:
    return ", ".join(f"{peak:.0f}" for peak in compute_quarter_peaks(samples))
