"""Queries to the CUDA driver, which need neither ONNX Runtime nor torch."""

import ctypes
from functools import cache

_COMPUTE_CAPABILITY_ATTRIBUTES = (75, 76)
"""CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR."""
_SCHEDULE_BLOCKING_SYNC = 4


@cache
def _load_driver() -> ctypes.CDLL:
    driver = ctypes.CDLL("libcuda.so.1")
    if status := driver.cuInit(0):
        raise OSError(f"cuInit returned {status}")
    return driver


def count_gpus() -> int:
    """Ask the driver, since ONNX Runtime's GPU wheel lists CUDA even on a machine without one."""
    count = ctypes.c_int()
    try:
        _load_driver().cuDeviceGetCount(ctypes.byref(count))
    except OSError:
        return 0
    return count.value


def describe_gpu(gpu_index: int) -> str:
    """Return the name and the compute capability of the GPU at `gpu_index`."""
    driver, name = _load_driver(), ctypes.create_string_buffer(256)
    driver.cuDeviceGetName(name, len(name), gpu_index)
    version = []
    for attribute in _COMPUTE_CAPABILITY_ATTRIBUTES:
        driver.cuDeviceGetAttribute(ctypes.byref(number := ctypes.c_int()), attribute, gpu_index)
        version.append(str(number.value))
    return f"{name.value.decode()} (compute capability {'.'.join(version)})"


def enable_blocking_sync(gpu_index: int) -> None:
    """Make this process sleep while it waits for the GPU. By default it spins on a core."""
    if count_gpus():
        _load_driver().cuDevicePrimaryCtxSetFlags_v2(gpu_index, _SCHEDULE_BLOCKING_SYNC)
