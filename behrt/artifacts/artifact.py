"""Checkpoints and bundles: directories with a manifest that holds each file's SHA-256 checksum."""

import gzip
import hashlib
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import orjson
from numpy.typing import NDArray
from pydantic import BaseModel, TypeAdapter
from safetensors.numpy import load_file, save

from behrt.artifacts.model_card import ModelCard
from behrt.errors import InputError
from behrt.modeling.calibration import Calibration
from behrt.schema.prediction import ModelId
from behrt.system.atomic_write import write_atomically
from behrt.tasks.definitions import Tasks
from behrt.terminology.catalog import Catalog
from behrt.tokenization.tokenizer import Tokenizer
from behrt.tokenization.vocabulary import Vocabulary

FORMAT_VERSION = 1
"""The version of the file formats, and of the tokenization that the stored weights expect."""
MANIFEST_FILE = "manifest.json"
VECTORS_FILE = "vectors.safetensors"

ArtifactKind = Literal["checkpoint", "bundle"]
_CREATE_COMMANDS = {"checkpoint": "python -m training.finetune", "bundle": "python -m model_export"}
_TABLE_KEY = "rows"
"""The tensor's name in a safetensors file that holds a single array."""


def get_graph_filename(precision: str) -> str:
    return f"model.{precision}.onnx"


FP32_GRAPH_FILE = get_graph_filename("fp32")
"""Present in every bundle, whereas the int8 and fp16 graphs are optional."""


class Artifact:
    """A directory whose checksums are verified on construction. Files are parsed lazily."""

    kind: ClassVar[ArtifactKind]

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        manifest = _read_manifest(directory)
        if manifest is None or manifest.get("kind") != self.kind:
            actual_kind = f"a {manifest.get('kind')}, " if manifest else ""
            raise InputError(
                f"{directory} is {actual_kind}not a {self.kind}; "
                f"create one with {_CREATE_COMMANDS[self.kind]}"
            )
        if manifest.get("format") != FORMAT_VERSION:
            raise InputError(
                f"{directory} is in format {manifest.get('format')}, and this release of "
                f"behrt-risk reads format {FORMAT_VERSION}; upgrade behrt-risk"
            )
        self.files: dict[str, str] = manifest.get("files", {})
        """The checksum of each file, by file name."""
        self.version = _compute_version(self.files)
        if self.version != manifest.get("version") or not self.files:
            raise InputError(f"{directory / MANIFEST_FILE} is damaged: its checksum does not match")
        for filename, checksum in self.files.items():
            path = directory / filename
            if not path.is_file() or _compute_checksum(path) != checksum:
                raise InputError(f"{path} is missing or damaged: copy the {self.kind} again")

    @cached_property
    def card(self) -> ModelCard:
        return ModelCard.model_validate(self._read_json("card.json"))

    @cached_property
    def model_id(self) -> ModelId:
        card = self.card
        return ModelId(
            name=card.name,
            version=self.version,
            architecture=card.architecture.name,
            demo=card.demo,
        )

    @cached_property
    def tasks(self) -> Tasks:
        return TypeAdapter(Tasks).validate_python(self._read_json("tasks.json"))

    @cached_property
    def calibration(self) -> dict[str, Calibration]:
        document = self._read_json("calibration.json")
        return TypeAdapter(dict[str, Calibration]).validate_python(document)

    @cached_property
    def config(self) -> dict[str, Any]:
        return dict(self._read_json("config.json"))

    @cached_property
    def tokenizer(self) -> Tokenizer:
        vocabulary = Vocabulary.model_validate(self._read_json("vocabulary.json"))
        catalog = Catalog.from_stored(self._read_json("catalogue.json.gz"))
        return Tokenizer(vocabulary, catalog, self.card.architecture)

    @cached_property
    def knowledge(self) -> NDArray[np.float16] | None:
        """f(e) for every catalog code, or None if the model has no knowledge bias."""
        return self._read_table("knowledge.safetensors")

    def load_descriptions(self) -> dict[str, str]:
        return dict(self._read_json("descriptions.json.gz"))

    def load_weights(self) -> dict[str, NDArray[Any]]:
        return load_file(self.directory / "weights.safetensors")

    def _read_table(self, filename: str) -> NDArray[np.float16] | None:
        return load_file(self.directory / filename)[_TABLE_KEY] if filename in self.files else None

    def _read_json(self, filename: str) -> Any:
        content = (self.directory / filename).read_bytes()
        return orjson.loads(gzip.decompress(content) if filename.endswith(".gz") else content)


class Checkpoint(Artifact):
    kind = "checkpoint"

    def load_vectors(self) -> NDArray[np.float16] | None:
        """Return e for every catalog code, so that training can resume with no language model."""
        return self._read_table(VECTORS_FILE)


class Bundle(Artifact):
    kind = "bundle"

    def has_graph(self, precision: str) -> bool:
        return get_graph_filename(precision) in self.files


def check_output_directory(directory: Path, kind: ArtifactKind, overwrite: bool) -> None:
    """Raise `InputError` if writing to `directory` would delete files that must be kept.

    A non-empty directory is replaceable only with `overwrite`, and only if it holds an artifact
    of the same `kind` and nothing else.
    """
    if not directory.exists() or (directory.is_dir() and not any(directory.iterdir())):
        return
    manifest = _read_manifest(directory) or {}
    if manifest.get("kind") != kind:
        raise InputError(f"{directory} exists and is not a {kind}; choose another --out")
    if not overwrite:
        raise InputError(f"{directory} exists; choose another --out, or add --overwrite")
    if {path.name for path in directory.iterdir()} - {MANIFEST_FILE, *manifest.get("files", ())}:
        raise InputError(f"{directory} has files that are not in the {kind}'s manifest; move them")


@contextmanager
def write_artifact(directory: Path, kind: ArtifactKind, overwrite: bool) -> Iterator[Path]:
    """Yield a temporary directory. On success, add its manifest and rename it to `directory`."""
    with write_atomically(directory.resolve()) as temporary_directory:
        temporary_directory.mkdir()
        yield temporary_directory
        paths = sorted(temporary_directory.iterdir())
        checksums = {path.name: _compute_checksum(path) for path in paths}
        manifest = {
            "kind": kind,
            "format": FORMAT_VERSION,
            "version": _compute_version(checksums),
            "files": checksums,
        }
        write_files(temporary_directory, {MANIFEST_FILE: manifest})
        check_output_directory(directory, kind, overwrite)


def write_files(directory: Path, contents: Mapping[str, Any]) -> None:
    """Serialize each value by its file name's extension. A `Path` is copied and None is skipped."""
    for filename, content in contents.items():
        if content is None:
            continue
        path = directory / filename
        if isinstance(content, Path):
            shutil.copyfile(content, path)
        elif filename.endswith(".safetensors"):
            path.write_bytes(save(content if isinstance(content, dict) else {_TABLE_KEY: content}))
        elif filename.endswith(".gz"):
            path.write_bytes(gzip.compress(orjson.dumps(content), compresslevel=6, mtime=0))
        else:
            text = orjson.dumps(content, default=BaseModel.model_dump, option=orjson.OPT_INDENT_2)
            path.write_bytes(text + b"\n")


def _read_manifest(directory: Path) -> dict[str, Any] | None:
    path = directory / MANIFEST_FILE
    if not path.is_file():
        return None
    try:
        return TypeAdapter(dict[str, Any]).validate_json(path.read_bytes())
    except ValueError:
        raise InputError(f"{path} is damaged: it is not a JSON object") from None


def _compute_checksum(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _compute_version(checksums: dict[str, str]) -> str:
    return hashlib.sha256(orjson.dumps(checksums, option=orjson.OPT_SORT_KEYS)).hexdigest()[:8]
