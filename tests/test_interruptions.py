"""SIGKILL or a failed write leaves the existing checkpoint or bundle intact."""

import resource
import shutil
import subprocess
import sys

from behrt.artifacts.artifact import Bundle, Checkpoint
from tests.processes import ROOT, run_module, wait_until


def make_file_size_limiter(max_bytes):
    """Return a `preexec_fn` that simulates a full disk: writes beyond `max_bytes` get EFBIG."""
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, max_bytes))


def test_training_reports_a_write_failure_and_keeps_the_checkpoint(trained, tmp_path):
    original = trained("behrt")[0]
    output_directory = shutil.copytree(original.directory, tmp_path / "checkpoint")
    options = ("--data", "demo:60", "--architecture", "behrt", "--size", "small", "--overwrite")
    result = run_module(
        "training.pretrain",
        *options,
        "--out",
        output_directory,
        preexec_fn=make_file_size_limiter(400_000),
    )
    assert (result.returncode, "Traceback" in result.stderr) == (1, False)
    assert "if its disk is full" in result.stderr
    assert Checkpoint(output_directory).version == original.version


def test_killed_or_failed_export_keeps_the_bundle(trained, tmp_path):
    checkpoint, original = trained("behrt")
    output_directory = shutil.copytree(original.directory, tmp_path / "bundle")
    arguments = ("model_export", checkpoint.directory, "--out", output_directory, "--overwrite")
    result = run_module(*arguments, preexec_fn=make_file_size_limiter(100_000))
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
    assert [*tmp_path.iterdir()] == [output_directory]
    with subprocess.Popen([sys.executable, "-m", *arguments], cwd=ROOT) as process:
        wait_until(lambda: [*tmp_path.glob(".bundle.*/new/card.json")])
        process.kill()
    assert Bundle(output_directory).version == original.version
