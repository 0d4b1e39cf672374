"""Fuzz a worker's handling of journeys, batches, FHIR Bundles and CDS Hooks calls with atheris.

It accepts libFuzzer's options, such as -max_total_time=600. A 5xx response counts as a crash.
"""

import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from random import Random
from typing import Any

import atheris
import orjson

with atheris.instrument_imports(include=["app", "behrt"], enable_loader_override=False):
    from app import DEMO_BUNDLE_PATH
    from app.api.openapi import EXAMPLE_FHIR_BUNDLE, EXAMPLE_JOURNEY
    from app.cds_hooks.routes import EXAMPLE_CALL
    from app.settings import Settings
    from app.workers import protocol
    from app.workers.handlers import RequestHandler
    from behrt.artifacts.artifact import Bundle
    from behrt.inference.scorer import Scorer
    from behrt.schema.journey import Journey
    from behrt.sources.fhir.resources import RESOURCE_MODELS

# An input's first byte selects a request type. Each has a seed document.
_REQUEST_TYPES: list[tuple[Callable[[int, protocol.RequestBody], protocol.WorkerRequest], Any]] = [
    (protocol.PredictRequest, EXAMPLE_JOURNEY),
    (protocol.BatchRequest, [EXAMPLE_JOURNEY]),
    (protocol.FhirRequest, EXAMPLE_FHIR_BUNDLE),
    (protocol.ConvertRequest, EXAMPLE_FHIR_BUNDLE),
    (partial(protocol.HookRequest, hook="patient-view"), EXAMPLE_CALL),
]
_EDGE_VALUES: tuple[Any, ...] = (
    *(None, True, 0, -1, 1e15, 1e308, 2**63, "", " ", "\x00", "E11.", "V01", [], {}, [[]], [{}]),
    *("1800-01-01T00:00:00+23:59", "2999-12-31T23:59:59-23:59", "2999-12-31", "2026", "2026-01"),
    *("icu", "emergency", "outpatient", *RESOURCE_MODELS),
)


def _iter_locations(document: Any) -> Iterator[tuple[Any, Any]]:
    """Yield the container and the key or index of every nested value."""
    if isinstance(document, dict | list):
        for key in list(document) if isinstance(document, dict) else range(len(document)):
            yield document, key
            yield from _iter_locations(document[key])


@cache
def _list_field_names() -> list[str]:
    """Return every field of the input schemas, including those that the seed documents omit."""
    schemas = [model.model_json_schema() for model in RESOURCE_MODELS.values()]
    schemas.append(Journey.model_json_schema())
    properties = (parent[key] for parent, key in _iter_locations(schemas) if key == "properties")
    return sorted({name for fields in properties for name in fields})


def mutate_input(data: bytes, max_size: int, seed: int) -> bytes:
    """Prefer structural mutations, since random bytes rarely pass the JSON parser."""
    random = Random(seed)
    try:
        document = orjson.loads(data[1:])
    except orjson.JSONDecodeError:
        document = None
    locations = list(_iter_locations(document))
    if not locations or random.random() < 0.15:
        return bytes(atheris.Mutate(data, max_size))
    (parent, key), (source_parent, source_key) = random.choices(locations, k=2)
    replacement = random.choice([source_parent[source_key], random.choice(_EDGE_VALUES)])
    replacement = orjson.loads(orjson.dumps(replacement))  # A copy cannot create a cycle.
    sample = random.random()
    if sample < 0.15:
        del parent[key]
    elif sample < 0.35 and isinstance(parent, dict):
        parent[random.choice(_list_field_names())] = replacement
    elif sample < 0.35:
        parent.append(parent[key])
    elif sample < 0.6 and isinstance(parent[key], str):
        parent[key] = atheris.Mutate(parent[key].encode(), 64).decode(errors="ignore")
    else:
        parent[key] = replacement
    return (data[:1] + orjson.dumps(document))[:max_size]


def main() -> None:
    scorer = Scorer.from_bundle(Bundle(DEMO_BUNDLE_PATH), "cpu")
    handler = RequestHandler(scorer, Settings(demo=True))

    def handle_input(data: bytes) -> None:
        build_request, _ = _REQUEST_TYPES[data[0] % len(_REQUEST_TYPES) if data else 0]
        request = build_request(0, protocol.RequestBody(data[1:], False, 2**20))
        (response,) = handler.handle_requests([request])
        if isinstance(response, protocol.ErrorResponse) and response.status >= 500:
            raise RuntimeError(f"{type(request).__name__} returned status {response.status}")

    with tempfile.TemporaryDirectory() as corpus_directory:
        for index, (_, document) in enumerate(_REQUEST_TYPES):
            Path(corpus_directory, str(index)).write_bytes(bytes([index]) + orjson.dumps(document))
        arguments = [*sys.argv, "-max_len=16384", corpus_directory]
        atheris.Setup(arguments, handle_input, custom_mutator=mutate_input)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
