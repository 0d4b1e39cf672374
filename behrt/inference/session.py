"""An ONNX Runtime session on the requested device."""

from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from behrt.errors import InputError
from behrt.inference.cuda_driver import count_gpus
from behrt.tokenization.encoded import ModelInputs

Device = Literal["auto", "cuda", "cpu"]
InferenceFunction = Callable[[ModelInputs], NDArray[np.float32]]
"""Maps a batch of model inputs to logits with shape [batch, intervals]."""
CUDA_PROVIDER, CPU_PROVIDER = "CUDAExecutionProvider", "CPUExecutionProvider"
CUDA_UNAVAILABLE_MESSAGE = (
    "CUDA was asked for and did not load. It needs an NVIDIA GPU, driver 580 or newer, "
    "and the libraries of behrt-risk[cuda]"
)
_NO_CAPTURE_GRAPH_ID = -1


class OnnxSession:
    """Single-threaded by default, because callers run one process per core."""

    def __init__(
        self,
        graph: Path | bytes,
        device: Device = "auto",
        gpu_index: int = 0,
        threads: int = 1,
        use_cuda_graphs: bool = False,
    ) -> None:
        import onnxruntime  # Imported lazily, because the server's main process runs no model.

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
        options.log_severity_level = 3
        # A memory pattern is cached per input shape, and the number of shapes is very large.
        options.enable_mem_pattern = False
        providers: list[str | tuple[str, dict[str, str]]] = [CPU_PROVIDER]
        if (
            device != "cpu"
            and count_gpus()
            and CUDA_PROVIDER in onnxruntime.get_available_providers()
        ):
            onnxruntime.preload_dlls()
            cuda_options = {
                "device_id": str(gpu_index),
                # TF32, the default, has a 10-bit mantissa, which the parity check does not cover.
                "use_tf32": "0",
                "enable_cuda_graph": str(int(use_cuda_graphs)),
            }
            providers.insert(0, (CUDA_PROVIDER, cuda_options))
        self._session = onnxruntime.InferenceSession(
            graph,
            options,
            providers,
            # On a CPU, the fused kernel is three times slower than separate Add and LayerNorm.
            disabled_optimizers=["SkipLayerNormFusion"] if providers == [CPU_PROVIDER] else [],
            enable_fallback=False,
        )
        self.provider: str = self._session.get_providers()[0]
        self.is_cuda = self.provider == CUDA_PROVIDER
        if device == "cuda" and not self.is_cuda:
            raise InputError(CUDA_UNAVAILABLE_MESSAGE)
        self._device_type, self._device_id = ("cuda", gpu_index) if self.is_cuda else ("cpu", 0)
        self._graph_ids = count(1)

    def run_inference(self, batch: ModelInputs) -> NDArray[np.float32]:
        logits: NDArray[np.float32] = self._session.run(None, batch)[0]
        return logits

    def bind_fixed_shape(self, example: ModelInputs) -> InferenceFunction:
        """Return a function for inputs shaped like `example`, which reuses its device buffers.

        The function is called once here, which captures its CUDA graph if the session uses them.
        """
        binding = self._session.io_binding()
        input_buffers = {name: self._copy_to_device(array) for name, array in example.items()}
        for name, buffer in input_buffers.items():
            binding.bind_ortvalue_input(name, buffer)
        (logits,) = self._session.run(None, example, _make_run_options(_NO_CAPTURE_GRAPH_ID))
        output_buffer = self._copy_to_device(logits)
        binding.bind_ortvalue_output("logits", output_buffer)
        run_options = _make_run_options(next(self._graph_ids))

        def run_bound_inference(batch: ModelInputs) -> NDArray[np.float32]:
            for name, buffer in input_buffers.items():
                buffer.update_inplace(batch[name])
            binding.synchronize_inputs()
            self._session.run_with_iobinding(binding, run_options)
            binding.synchronize_outputs()
            return np.array(output_buffer.numpy())

        run_bound_inference(example)
        return run_bound_inference

    def _copy_to_device(self, array: NDArray[Any]) -> Any:
        from onnxruntime import OrtValue

        # On a CPU, an OrtValue shares its array's memory.
        return OrtValue.ortvalue_from_numpy(array.copy(), self._device_type, self._device_id)


def _make_run_options(graph_id: int) -> Any:
    from onnxruntime import RunOptions

    run_options = RunOptions()
    run_options.add_run_config_entry("gpu_graph_id", str(graph_id))
    return run_options
