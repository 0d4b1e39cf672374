import os

import pytest

from behrt.system.cpu_quota import count_usable_cores
from tests.sources import write_files

HOST_CORE_COUNT = len(os.sched_getaffinity(0))


@pytest.mark.parametrize(
    ("files", "expected_count"),
    [
        ({"cpu.max": "50000 100000"}, 1),
        ({"cpu.max": "max 100000"}, HOST_CORE_COUNT),
        ({"cpu/cpu.cfs_quota_us": "100000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, HOST_CORE_COUNT),
    ],
)
def test_cgroup_quota_caps_the_core_count(tmp_path, files, expected_count):
    write_files(tmp_path, files)
    assert count_usable_cores(tmp_path) == expected_count
