import json
import shutil

import pytest

from app import DEMO_BUNDLE_PATH
from behrt.artifacts.artifact import (
    MANIFEST_FILE,
    Bundle,
    Checkpoint,
    check_output_directory,
    write_artifact,
    write_files,
)
from behrt.errors import InputError


def write_bundle(directory, contents, overwrite=False):
    with write_artifact(directory, "bundle", overwrite) as temporary_directory:
        write_files(temporary_directory, contents)


@pytest.fixture
def bundle_directory(tmp_path):
    write_bundle(tmp_path / "bundle", {"part.json": [1]})
    return tmp_path / "bundle"


def test_checksum_error_names_the_corrupt_file(tmp_path):
    directory = shutil.copytree(DEMO_BUNDLE_PATH, tmp_path / "bundle")
    (directory / "calibration.json").write_text("{}")
    with pytest.raises(InputError, match=r"calibration\.json is missing or damaged"):
        Bundle(directory)


def test_wrong_kind_error_names_the_command_to_run(bundle_directory):
    with pytest.raises(InputError, match=r"is a bundle, not a checkpoint; .* training\.finetune"):
        Checkpoint(bundle_directory)


def test_newer_format_requires_an_upgrade(bundle_directory):
    manifest_path = bundle_directory / MANIFEST_FILE
    manifest_path.write_text(json.dumps(json.loads(manifest_path.read_text()) | {"format": 99}))
    with pytest.raises(InputError, match="upgrade behrt-risk"):
        Bundle(bundle_directory)


def test_replacing_a_bundle_requires_overwrite(bundle_directory):
    with pytest.raises(InputError, match="--overwrite"):
        check_output_directory(bundle_directory, "bundle", overwrite=False)


def test_overwrite_rejects_a_directory_of_another_kind(bundle_directory):
    for directory, kind in ((bundle_directory.parent, "bundle"), (bundle_directory, "checkpoint")):
        with pytest.raises(InputError, match=f"is not a {kind}"):
            check_output_directory(directory, kind, overwrite=True)


def test_overwrite_rejects_a_bundle_with_unlisted_files(bundle_directory):
    (bundle_directory / "notes.txt").write_text("notes")
    with pytest.raises(InputError, match="not in the bundle's manifest"):
        check_output_directory(bundle_directory, "bundle", overwrite=True)


def test_failed_write_keeps_the_existing_bundle_and_leaves_no_temporary_files(bundle_directory):
    version = Bundle(bundle_directory).version
    with pytest.raises(TypeError):
        write_bundle(bundle_directory, {"part.json": [2], "other.json": object()}, overwrite=True)
    assert Bundle(bundle_directory).version == version
    assert [*bundle_directory.parent.iterdir()] == [bundle_directory]


def test_overwrite_swaps_the_directory_atomically(bundle_directory, monkeypatch):
    # A fallback of two renames would leave the directory missing between them.
    monkeypatch.setattr("pathlib.Path.rename", None)
    write_bundle(bundle_directory, {"part.json": [2]}, overwrite=True)
    assert json.loads((bundle_directory / "part.json").read_text()) == [2]
    assert [*bundle_directory.parent.iterdir()] == [bundle_directory]


def test_demo_bundle_is_under_15_megabytes():
    assert sum(path.stat().st_size for path in DEMO_BUNDLE_PATH.iterdir()) < 15_000_000
