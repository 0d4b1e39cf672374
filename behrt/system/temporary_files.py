"""Private temporary directories that may hold patient data, and their removal after SIGKILL.

The creating process holds a lock on a file in the directory. The kernel releases that lock however
the process ends, so an unlocked file identifies an abandoned directory, even across containers.
"""

import atexit
import fcntl
import os
import shutil
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

BACKUP_NAME = "earlier"
"""A directory with an entry of this name holds the only copy of an artifact, and is kept."""
_LOCK_NAME = ".behrt-lock"
_DEFAULT_PREFIX = "behrt-"

_live_directories: set[Path] = set()
os.register_at_fork(after_in_child=_live_directories.clear)


class TemporaryDirectory:
    """Like `tempfile.TemporaryDirectory`, but it also contains a hidden lock file."""

    def __init__(self, parent: Path, prefix: str) -> None:
        self.name = tempfile.mkdtemp(prefix=prefix, dir=parent)
        directory = Path(self.name)
        _live_directories.add(directory)
        descriptor, lock_path = tempfile.mkstemp(prefix=_LOCK_NAME, dir=directory)
        self._finalizer = weakref.finalize(self, _release_directory, directory, descriptor)
        # The file gets its name only once it is locked, and never on a file system without locks.
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            Path(lock_path).replace(directory / _LOCK_NAME)

    def cleanup(self) -> None:
        self._finalizer()

    def __enter__(self) -> str:
        return self.name

    def __exit__(self, *_: object) -> None:
        self.cleanup()


def create_temporary_directory(
    parent: Path | None = None, prefix: str = _DEFAULT_PREFIX
) -> TemporaryDirectory:
    """Create a directory in `parent`, by default TMPDIR. Another `prefix` must start with a dot."""
    parent = parent or Path(tempfile.gettempdir())
    remove_abandoned_directories(parent)
    return TemporaryDirectory(parent, prefix)


@atexit.register
def remove_live_directories() -> None:
    """Remove this process's directories. It is safe to call from a signal handler."""
    for directory in list(_live_directories):
        _remove_directory(directory)


def remove_abandoned_directories(parent: Path | None = None) -> None:
    """Remove the directories that this user's killed processes left in `parent` or in TMPDIR."""
    with suppress(OSError):
        for directory in (parent or Path(tempfile.gettempdir())).iterdir():
            if not directory.name.startswith((_DEFAULT_PREFIX, ".")):
                continue
            with suppress(OSError):
                if directory.is_symlink() or directory.stat().st_uid != os.geteuid():
                    continue
                with (directory / _LOCK_NAME).open("r+b") as lock_file:
                    fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _remove_directory(directory)


def _release_directory(directory: Path, lock_descriptor: int) -> None:
    if directory in _live_directories:
        # NFS cannot remove a directory that contains an open file.
        os.close(lock_descriptor)
        _remove_directory(directory)
        _live_directories.discard(directory)


def _remove_directory(directory: Path) -> None:
    """Remove the lock file last, so that a later run can finish an interrupted removal."""
    with suppress(OSError):
        if (directory / BACKUP_NAME).exists():
            return
        for path in list(directory.iterdir()):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path, ignore_errors=True)
            elif path.name != _LOCK_NAME:
                path.unlink(missing_ok=True)
        shutil.rmtree(directory)
