"""The choice between a GPU and the CPU."""

import logging
import re
from typing import Literal

import numpy as np

from behrt.errors import InputError
from behrt.inference import cuda_driver
from behrt.inference.session import CUDA_UNAVAILABLE_MESSAGE, Device, OnnxSession

_PROBE_GRAPH = """
<ir_version: 10, opset_import: ["" : 20]>
probe (float[1] values) => (float[1] logits) { logits = Tanh (values) }
"""
_NO_KERNEL_ERROR = re.compile("no kernel image|ARCH_MISMATCH")
"""As the CUDA runtime reports it, and as cuBLAS and cuDNN do."""


def select_device(device: Device, gpu_index: int = 0) -> Literal["cuda", "cpu"]:
    """Resolve `auto` to `cuda` if a kernel runs on the GPU. For `cuda`, raise if none does."""
    if device == "cpu" or (device == "auto" and not cuda_driver.count_gpus()):
        return "cpu"
    try:
        _run_probe_kernel(gpu_index)
    except InputError as error:
        if device == "cuda":
            raise
        logging.getLogger("behrt").warning("Using the CPU. %s", error)
        return "cpu"
    return "cuda"


def _run_probe_kernel(gpu_index: int) -> None:
    """A session can open on a GPU that ONNX Runtime has no kernels for, so only a run shows it."""
    if not cuda_driver.count_gpus():
        raise InputError(CUDA_UNAVAILABLE_MESSAGE)
    import onnx.parser  # Deferred, so that a CPU worker does not import onnx.

    graph = onnx.parser.parse_model(_PROBE_GRAPH).SerializeToString()
    try:
        OnnxSession(graph, "cuda", gpu_index).run_inference({"values": np.zeros(1, np.float32)})
    except InputError:
        raise
    except Exception as error:  # ONNX Runtime's errors share no narrower base class.
        gpu = cuda_driver.describe_gpu(gpu_index)
        if _NO_KERNEL_ERROR.search(str(error)):
            raise InputError(f"ONNX Runtime has no CUDA kernels for {gpu}") from None
        raise InputError(f"ONNX Runtime failed on {gpu}: {error}") from None
