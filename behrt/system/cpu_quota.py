"""The number of CPU cores available to this process."""

import math
import os
from pathlib import Path

_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])
"""The files that hold the quota and the period, in cgroup v2 and in cgroup v1."""


def count_usable_cores(cgroup_directory: Path = Path("/sys/fs/cgroup")) -> int:
    """Return the core count, capped by the cgroup quota and divided among torchrun's ranks."""
    core_count = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    for file_names in _QUOTA_FILES:
        if (cgroup_directory / file_names[0]).exists():
            quota, period = " ".join(
                (cgroup_directory / name).read_text() for name in file_names
            ).split()
            if quota.isdigit():
                core_count = min(core_count, math.ceil(int(quota) / int(period)))
    return max(1, core_count // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
