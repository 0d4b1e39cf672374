"""Atomic creation and replacement of files and directories."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

from behrt.errors import InputError
from behrt.system.temporary_files import BACKUP_NAME, create_temporary_directory

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextmanager
def write_atomically(destination: Path) -> Iterator[Path]:
    """Yield a path at which to create a file or a flat directory, then move it to `destination`.

    The path is in a private temporary directory, which the caller may use as scratch space.
    If the block raises, `destination` is unchanged.
    """
    destination.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".{destination.name}."
    with create_temporary_directory(destination.parent, prefix) as scratch_directory:
        temporary_path = Path(scratch_directory, "new")
        yield temporary_path
        for path in temporary_path.iterdir() if temporary_path.is_dir() else [temporary_path]:
            with path.open("r+b") as file:
                os.fsync(file)
        if temporary_path.is_dir() and destination.exists():
            _replace_directory(temporary_path, destination, Path(scratch_directory, BACKUP_NAME))
        else:
            temporary_path.replace(destination)


@contextmanager
def write_output_file(destination: Path, *input_paths: str | Path | None) -> Iterator[Path]:
    """`write_atomically` for a command's `--out`, which must not replace any of `input_paths`."""
    if destination.is_dir():
        raise InputError(f"{destination} is a directory; choose another --out")
    check_inputs_preserved(destination, *input_paths)
    with write_atomically(destination) as temporary_path:
        yield temporary_path


def check_inputs_preserved(destination: Path, *input_paths: str | Path | None) -> None:
    """Raise `InputError` if `destination` is one of `input_paths`, or exists inside one."""
    if not destination.exists():
        return
    # Comparing inodes covers links in either direction, and case-insensitive file systems.
    for input_path in map(Path, filter(None, input_paths)):
        paths = chain([input_path], _iter_files(input_path))
        if any(path.exists() and path.samefile(destination) for path in paths):
            raise InputError(f"{destination} is part of the input data; choose another --out")


def _iter_files(directory: Path) -> Iterator[Path]:
    for parent, _, names in directory.walk(follow_symlinks=True):
        yield from (parent / name for name in names)


def _replace_directory(source: Path, destination: Path, backup: Path) -> None:
    if _exchange_paths(source, destination):
        return
    try:
        destination.rename(backup)
        source.rename(destination)
    finally:
        if not destination.exists():
            backup.rename(destination)
        elif backup.exists():
            # Under any other name, it is removed with the temporary directory.
            backup.rename(backup.with_name("replaced"))


def _exchange_paths(first: Path, second: Path) -> bool:
    """Swap two paths in one system call. Return False if the file system cannot, as on NFS."""
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)
    if renameat2 is None:
        return False
    status: int = renameat2(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE)
    return status == 0
