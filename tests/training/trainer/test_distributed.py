"""Training under torchrun."""

import re

import pytest

from behrt.artifacts.artifact import Checkpoint
from tests.processes import find_free_port, run_module

TINY_RUN_OPTIONS = ("--data", "demo:300", "--size", "tiny", "--epochs", 3, "--pretrain-epochs", 2)


def test_two_processes_reach_the_validation_loss_of_one(tmp_path, language_model):
    def train_and_read_losses(name, *launcher):
        options = (*TINY_RUN_OPTIONS, "--language-model", language_model, "--out", tmp_path / name)
        result = run_module(*launcher, "training.finetune", *options)
        assert result.returncode == 0, result.stderr
        assert Checkpoint(tmp_path / name).tasks
        return [*map(float, re.findall(r"validation loss of (\S+)", result.stderr))]

    torchrun = ("torch.distributed.run", "--nproc-per-node=2", f"--master-port={find_free_port()}")
    single_losses, distributed_losses = (
        train_and_read_losses("one"),
        train_and_read_losses("two", *torchrun, "--master-addr=127.0.0.1", "-m"),
    )
    assert len(single_losses) == 2
    assert distributed_losses == pytest.approx(single_losses, rel=0.04)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["one", "two"]
