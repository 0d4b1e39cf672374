"""Device selection on a simulated GPU whose kernels fail."""

import pytest

from app import DEMO_BUNDLE_PATH
from behrt.artifacts.artifact import Bundle
from behrt.errors import InputError
from behrt.inference import cuda_driver, devices
from behrt.inference.precisions import load_engine
from behrt.inference.session import CPU_PROVIDER, OnnxSession

NO_KERNEL_ERROR = "CUDA error cudaErrorNoKernelImageForDevice:no kernel image is available"
GPU_DESCRIPTION = "Tesla V100 (compute capability 7.0)"


@pytest.fixture
def simulate_gpu(monkeypatch):
    def install_gpu(error_message=None):
        class SimulatedSession(OnnxSession):
            def __init__(self, graph, *_):
                super().__init__(graph, "cpu")

            def run_inference(self, batch):
                if error_message:
                    raise RuntimeError(error_message)
                return super().run_inference(batch)

        monkeypatch.setattr(devices, "OnnxSession", SimulatedSession)
        monkeypatch.setattr(cuda_driver, "count_gpus", lambda: 1)
        monkeypatch.setattr(cuda_driver, "describe_gpu", lambda _: GPU_DESCRIPTION)

    return install_gpu


def test_auto_selects_a_gpu_that_runs_a_kernel(simulate_gpu):
    simulate_gpu()
    assert devices.select_device("auto") == "cuda"


def test_auto_falls_back_to_the_cpu_on_a_gpu_without_kernels(simulate_gpu, caplog):
    simulate_gpu(NO_KERNEL_ERROR)
    assert load_engine(Bundle(DEMO_BUNDLE_PATH), "auto").provider == CPU_PROVIDER
    assert f"no CUDA kernels for {GPU_DESCRIPTION}" in caplog.text


@pytest.mark.parametrize(
    ("error_message", "expected_cause"),
    [(NO_KERNEL_ERROR, "no CUDA kernels for Tesla V100"), ("out of memory", "out of memory")],
)
def test_cuda_names_the_cause_of_a_failure(simulate_gpu, error_message, expected_cause):
    simulate_gpu(error_message)
    with pytest.raises(InputError, match=expected_cause):
        load_engine(Bundle(DEMO_BUNDLE_PATH), "cuda")
