"""No signal leaves patient data on disk, and a later run removes what SIGKILL left."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from behrt.system import atomic_write
from behrt.system.temporary_files import (
    BACKUP_NAME,
    create_temporary_directory,
    remove_abandoned_directories,
)
from tests.processes import ROOT, wait_until

# Writes a record to TMPDIR and beside its output, as every command that reads tables does.
COMMAND_SOURCE = """
import select
import sys
from pathlib import Path
from behrt.cli import run_command
from behrt.system.atomic_write import write_atomically
from behrt.system.temporary_files import create_temporary_directory

def main():
    directory = create_temporary_directory()
    Path(directory.name, "record").touch()
    with write_atomically(Path(sys.argv[1])) as path:
        path.touch()
        print(flush=True)
        # Python would defer a signal that arrives just before an unbounded read.
        while not select.select([sys.stdin], [], [], 0.05)[0]:
            pass

run_command(main)
"""


@contextmanager
def start_python(directory, *arguments, ignored_signal=None):
    def set_signal_handlers():
        for number in (signal.SIGHUP, signal.SIGINT):
            signal.signal(number, signal.SIG_IGN if number == ignored_signal else signal.SIG_DFL)

    with subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=ROOT,
        env=os.environ | {"TMPDIR": str(directory)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        preexec_fn=set_signal_handlers,
        process_group=0,
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def start_command(directory, **options):
    with start_python(directory, "-c", COMMAND_SOURCE, directory / "out", **options) as process:
        process.stdout.readline()
        assert len([*directory.glob("*/record"), *directory.glob(".out.*/new")]) == 2
        yield process


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGINT, signal.SIGTERM])
def test_signal_removes_every_temporary_directory(tmp_path, number):
    with start_command(tmp_path) as process:
        process.send_signal(number)
        assert process.wait(30) == 128 + number
    assert [*tmp_path.iterdir()] == []


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM])
def test_signal_to_a_parallel_run_leaves_no_rows(tmp_path, number):
    arguments = ("-m", "training.convert", "--data", "demo:1000000", "--out", tmp_path / "a.jsonl")
    with start_python(tmp_path, *arguments) as process:
        wait_until(lambda: any(path.stat().st_size for path in tmp_path.glob(".a.jsonl.*/new")))
        os.killpg(process.pid, number)
        assert process.wait(60) == 128 + number
    assert [*tmp_path.iterdir()] == []


def test_ignored_sighup_does_not_stop_the_command(tmp_path):
    with start_command(tmp_path, ignored_signal=signal.SIGHUP) as process:
        process.send_signal(signal.SIGHUP)
        process.communicate(timeout=30)
    assert (process.returncode, [*tmp_path.iterdir()]) == (0, [tmp_path / "out"])


def test_directories_are_removed_only_after_their_process_is_killed(tmp_path):
    with start_command(tmp_path):
        remove_abandoned_directories(tmp_path)
        assert len([*tmp_path.iterdir()]) == 2
    with create_temporary_directory(tmp_path) as name:
        assert [*tmp_path.iterdir()] == [Path(name)]


def test_backups_and_unrelated_directories_are_kept(tmp_path):
    with start_command(tmp_path):
        (backup := next(tmp_path.glob(".out.*")) / BACKUP_NAME).mkdir()
    (unrelated_directory := tmp_path / "behrt-risk").mkdir()
    remove_abandoned_directories(tmp_path)
    assert {*tmp_path.iterdir()} == {backup.parent, unrelated_directory}


def test_directories_of_another_user_are_kept(tmp_path, monkeypatch):
    with start_command(tmp_path):
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    remove_abandoned_directories(tmp_path)
    assert len([*tmp_path.iterdir()]) == 2


def test_completed_swap_without_atomic_exchange_leaves_no_backup(tmp_path, monkeypatch):
    monkeypatch.setattr(atomic_write, "_exchange_paths", lambda *_: False)
    (destination := tmp_path / "bundle").mkdir()
    with atomic_write.write_atomically(destination) as path:
        path.mkdir()
        (path / "file").touch()
    assert sorted(tmp_path.rglob("*")) == [destination, destination / "file"]
