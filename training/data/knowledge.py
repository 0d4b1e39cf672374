"""DK-BEHRT's knowledge vectors: a language model's embedding of each code's description."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.numpy import load_file, save
from torch.nn.utils.rnn import pad_sequence
from tqdm import tqdm
from transformers import AutoModel, AutoTokenizer

from behrt.artifacts.artifact import Checkpoint
from behrt.errors import InputError
from behrt.sources.code_tables import read_vectors
from behrt.system.atomic_write import write_atomically
from behrt.system.console import log_info
from behrt.terminology.catalog import Catalog
from training.data.preparation import TrainingData
from training.options import DEFAULT_LANGUAGE_MODEL, TrainingOptions

type KnowledgeVectors = NDArray[np.float16]
"""Shape [1 + catalog keys, width]. Row 0 is zero, for codes without a description."""

_BATCH_SIZE = 64
_ANCHOR_COUNT = 64
_MAX_TEXT_TOKENS = 128


def load_knowledge_vectors(
    options: TrainingOptions, training_data: TrainingData, base_checkpoint: Checkpoint | None
) -> tuple[str | None, KnowledgeVectors | None]:
    """Return the language model's name and its vectors, if the preset has a knowledge bias."""
    tokenizer = training_data.cohort.tokenizer
    if not tokenizer.architecture.knowledge:
        return None, None
    base_name = base_checkpoint.card.language_model if base_checkpoint else None
    language_model = options.language_model or base_name or DEFAULT_LANGUAGE_MODEL
    path = Path(language_model)
    name = path.resolve().name if path.exists() else language_model
    if base_checkpoint and name != base_name:
        raise InputError(
            f"{base_checkpoint.directory} was trained with {base_name}; omit --language-model"
        )
    if path.is_file():
        return name, _read_vector_table(path, tokenizer.catalog)

    texts = [training_data.descriptions[key] for key in tokenizer.catalog.keys]
    base_count = len(texts) - training_data.added_key_count
    base_texts, added_texts = texts[:base_count], texts[base_count:]
    if base_checkpoint:
        vectors = base_checkpoint.load_vectors()
        assert vectors is not None
    else:
        vectors = embed_descriptions(base_texts, language_model)
    if not added_texts:
        return name, vectors
    try:
        added_vectors = _embed_aligned_texts(added_texts, base_texts, vectors[1:], language_model)
    except InputError:
        if options.language_model or not base_checkpoint:
            raise
        log_info(f"{name} did not load, so {len(added_texts):,} new codes get no knowledge vector")
        added_vectors = np.zeros((len(added_texts), vectors.shape[1]), np.float16)
    return name, np.concatenate([vectors, added_vectors])


def embed_descriptions(descriptions: Sequence[str], language_model: str) -> KnowledgeVectors:
    """Return the normalized vectors of `descriptions`, from the disk cache if it has them."""
    cache_path = _get_cache_path(descriptions, language_model)
    if not cache_path.exists():
        vectors = _normalize_vectors(embed_texts(descriptions, language_model))
        with write_atomically(cache_path) as temporary_path:
            temporary_path.write_bytes(save({"vectors": vectors}))
    return load_file(cache_path)["vectors"]


@torch.inference_mode()
def embed_texts(texts: Sequence[str], language_model: str) -> NDArray[np.float32]:
    """Mean-pool the last hidden states of an encoder or a decoder over each text's tokens."""
    try:
        tokenizer = AutoTokenizer.from_pretrained(language_model, padding_side="right")
        model = AutoModel.from_pretrained(language_model, dtype=torch.float32)
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot load the language model {language_model} ({str(error).splitlines()[0]}); "
            "without a network, pass --language-model DIRECTORY or --from CHECKPOINT"
        ) from None
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = (model.get_encoder() if model.config.is_encoder_decoder else model).to(device).eval()

    max_length = min(tokenizer.model_max_length, _MAX_TEXT_TOKENS)
    token_ids = tokenizer(list(texts), truncation=True, max_length=max_length)["input_ids"]
    order = np.argsort([len(ids) for ids in token_ids], kind="stable")
    means = []
    for start in tqdm(range(0, len(order), _BATCH_SIZE), "Embedding descriptions", unit="batch"):
        rows = [torch.tensor(token_ids[index]) for index in order[start : start + _BATCH_SIZE]]
        padded = pad_sequence(rows, batch_first=True, padding_value=-1).to(device)
        mask = padded >= 0
        states = model(input_ids=padded * mask, attention_mask=mask.long()).last_hidden_state
        means.append(((states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)).cpu())
    vectors: NDArray[np.float32] = torch.cat(means).numpy()[np.argsort(order)]
    return vectors


def _read_vector_table(path: Path, catalog: Catalog) -> KnowledgeVectors:
    """A code that the table lacks takes its nearest ancestor's vector, or else the zero row."""
    vectors_by_key = {
        catalog.resolve_icd_revision(key): vector for key, vector in read_vectors(path).items()
    }
    table_rows = {key: row for row, key in enumerate(vectors_by_key, start=1)}
    rows = [
        next(filter(None, map(table_rows.get, catalog.get_lineage(key))), 0) for key in catalog.keys
    ]
    if len(set(rows)) < 3:
        raise InputError(f"{path}: fewer than two of its codes are ICD or described diagnoses")
    if unused_count := len(vectors_by_key) - len(set(rows) - {0}):
        log_info(
            f"Set aside: {unused_count:,} vectors of {path}, whose codes are no described diagnosis"
        )
    return _normalize_vectors(np.stack(list(vectors_by_key.values())))[[0, *rows]]


def _normalize_vectors(vectors: NDArray[np.float32]) -> KnowledgeVectors:
    """Center `vectors`, scale them to a mean norm of 1, and prepend the zero row.

    Language models differ in offset and scale, which would otherwise dominate the attention.
    """
    centered = vectors - vectors.mean(axis=0)
    centered /= np.linalg.norm(centered, axis=1).mean() or 1
    return np.pad(centered, ((1, 0), (0, 0))).astype(np.float16)


def _embed_aligned_texts(
    texts: list[str], base_texts: list[str], base_vectors: NDArray[np.float16], language_model: str
) -> NDArray[np.float16]:
    """Embed `texts` with the offset and scale of `base_vectors`, estimated from anchor texts."""
    anchor_indices = np.linspace(0, len(base_texts) - 1, _ANCHOR_COUNT).astype(int)
    anchor_texts = [base_texts[index] for index in anchor_indices]
    raw_anchors, raw_vectors = np.split(
        embed_texts(anchor_texts + texts, language_model), [_ANCHOR_COUNT]
    )
    anchors = base_vectors[anchor_indices].astype(np.float32)
    scale = anchors.std(axis=0).sum() / raw_anchors.std(axis=0).sum()
    return np.asarray((raw_vectors - raw_anchors.mean(0)) * scale + anchors.mean(0), np.float16)


def _get_cache_path(descriptions: Sequence[str], language_model: str) -> Path:
    digest = hashlib.sha256("\n".join(descriptions).encode())
    model_directory = Path(language_model)
    if model_directory.is_dir():
        for path in sorted(filter(Path.is_file, model_directory.iterdir())):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    else:
        digest.update(language_model.encode())
    cache_home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    cache_directory = Path(os.environ.get("BEHRT_CACHE") or cache_home / "behrt-risk")
    return cache_directory / f"knowledge-{digest.hexdigest()[:24]}.safetensors"
