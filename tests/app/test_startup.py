"""Start-up checks of `python -m app`."""

import os
import shutil
from pathlib import Path

import pytest

from app import DEMO_BUNDLE_PATH
from behrt.inference.session import CUDA_UNAVAILABLE_MESSAGE
from tests.journeys import load_example
from tests.processes import run_module


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((), "either --model BUNDLE or --demo"),
        (("--model", "tests"), "not a bundle"),
        (("--demo", "--host", "0.0.0.0"), "BEHRT_API_KEYS"),
        (("--demo", "--tls-cert", "README.md"), "together"),
        (("--demo", "--tls-cert", "README.md", "--tls-key", "README.md"), "not a PEM certificate"),
        (("--demo", "--precision", "int8"), "has no int8 graph"),
        (("--demo", "--device", "cuda"), CUDA_UNAVAILABLE_MESSAGE),
    ],
)
def test_invalid_options_stop_startup_with_a_one_line_error(arguments, cause):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    result = run_module("app", *arguments, env=environment, timeout=60)
    assert result.returncode == 1
    assert cause in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("filename", "corrupt_content", "cause"),
    [
        (
            "model.fp32.onnx",
            lambda content: content[:1000],
            "model.fp32.onnx is missing or damaged",
        ),
        ("calibration.json", lambda content: content.replace(b"1", b"2"), "is missing or damaged"),
        ("manifest.json", lambda content: content[:100], "manifest.json is damaged"),
        (
            "manifest.json",
            lambda content: content.replace(b'"format": 1', b'"format": 9'),
            "upgrade",
        ),
    ],
)
def test_corrupt_or_newer_bundle_stops_startup(tmp_path, filename, corrupt_content, cause):
    bundle = shutil.copytree(DEMO_BUNDLE_PATH, tmp_path / "bundle")
    (bundle / filename).write_bytes(corrupt_content((bundle / filename).read_bytes()))
    result = run_module("app", "--model", bundle, timeout=60)
    assert result.returncode == 1
    assert len(result.stderr.splitlines()) == 1
    assert cause in result.stderr


def test_scoring_does_not_load_torch(demo_server):
    demo_server.post("/predict", json=load_example())
    memory_maps = [
        Path(f"/proc/{pid}/maps").read_text()
        for pid in (demo_server.process.pid, *demo_server.worker_pids)
    ]
    assert "onnxruntime" in memory_maps[1]
    assert not any("libtorch" in memory_map for memory_map in memory_maps)
