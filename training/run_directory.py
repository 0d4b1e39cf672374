"""Directories that hold a resumable run's state."""

from pathlib import Path


def claim_directory(fingerprint_path: Path, fingerprint: str) -> bool:
    """Reserve the parent of `fingerprint_path` for the run that `fingerprint` identifies.

    Return False if the directory is not empty and does not belong to that run.
    """
    directory = fingerprint_path.parent
    if directory.exists() and any(directory.iterdir()):
        return fingerprint_path.is_file() and fingerprint_path.read_text() == fingerprint
    directory.mkdir(parents=True, exist_ok=True)
    fingerprint_path.write_text(fingerprint)
    return True
