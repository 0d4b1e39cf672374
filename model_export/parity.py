"""The parity check: whether an fp32 graph reproduces its checkpoint's logits."""

from collections.abc import Iterable, Iterator
from itertools import batched, islice

import numpy as np

from behrt.artifacts.artifact import Artifact, Checkpoint
from behrt.inference.session import InferenceFunction
from behrt.inference.validation_records import iter_validation_records
from behrt.sources.source import Source
from behrt.tokenization.encoded import (
    FEATURE_DTYPE,
    POSITION_DTYPE,
    EncodedJourney,
    build_model_inputs,
    pad_journeys,
)
from behrt.tokenization.tokenizer import MAX_FEATURES, MAX_POSITIONS
from behrt.tokenization.vocabulary import CLS, NO_DIAGNOSIS, SPECIAL_TOKENS

LOGIT_TOLERANCE = 1e-4
_PROBE_LENGTHS = (1, MAX_POSITIONS, 2, 3, 64, 7, 16, 129, 33, 8)
_MAX_VALIDATION_PATIENTS = 200
_BATCH_SIZE = 5


def generate_probe_inputs(artifact: Artifact) -> Iterator[EncodedJourney]:
    """Yield seeded random token sequences with lengths from 1 to `MAX_POSITIONS`."""
    rng, tokenizer = np.random.default_rng(0), artifact.tokenizer
    diagnoses = np.array(
        [(NO_DIAGNOSIS, 0), *map(tokenizer.lookup_diagnosis, tokenizer.code_ids["diagnoses"])],
        POSITION_DTYPE,
    )
    vocab_size = len(tokenizer.vocabulary.tokens)
    for length in _PROBE_LENGTHS:
        positions = rng.choice(diagnoses, length)
        positions[0] = (CLS, 0)
        feature_count = length * MAX_FEATURES // MAX_POSITIONS
        features = np.zeros(feature_count, FEATURE_DTYPE)
        features["token"] = rng.integers(len(SPECIAL_TOKENS), vocab_size, feature_count)
        features["weight"] = rng.uniform(-1, 2, feature_count)
        features["first"] = rng.integers(length, size=feature_count)
        last_positions = features["first"] + rng.integers(3, size=feature_count)
        features["last"] = np.minimum(last_positions, length - 1)
        yield EncodedJourney(positions, features)


def encode_validation_patients(checkpoint: Checkpoint, source: Source) -> Iterator[EncodedJourney]:
    for record in islice(iter_validation_records(checkpoint, source), _MAX_VALIDATION_PATIENTS):
        yield checkpoint.tokenizer.encode(record.full_timeline)


def measure_max_logit_error(
    checkpoint: Checkpoint,
    run_encoder: InferenceFunction,
    run_graph: InferenceFunction,
    journeys: Iterable[EncodedJourney],
) -> float:
    """Compare the graph, unbatched and in padded batches, with the unbatched torch encoder."""
    errors = []
    for batch in batched(journeys, _BATCH_SIZE):
        batch_logits = run_graph(build_model_inputs(*pad_journeys(batch), checkpoint.knowledge))
        for journey, batched_logits in zip(batch, batch_logits, strict=True):
            inputs = build_model_inputs(*pad_journeys([journey]), checkpoint.knowledge)
            graph_logits = np.stack([run_graph(inputs)[0], batched_logits])
            errors.append(np.abs(graph_logits - run_encoder(inputs)).max())
    return float(np.max(errors))
