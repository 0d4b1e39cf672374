"""The OpenAPI document. Routes read raw bodies, so their schemas are declared here."""

from functools import cache
from typing import Any

import orjson
from fastapi import FastAPI
from pydantic import TypeAdapter

from app import EXAMPLE_JOURNEY_PATH
from app.cds_hooks.services import HookCall
from app.problems import PROBLEM_MEDIA_TYPE, Problem
from behrt.artifacts.stored_names import SCHEMA_NAMES
from behrt.schema.journey import Journey
from behrt.schema.prediction import Prediction

EXAMPLE_JOURNEY = orjson.loads(EXAMPLE_JOURNEY_PATH.read_bytes())
EXAMPLE_FHIR_BUNDLE = orjson.loads(EXAMPLE_JOURNEY_PATH.with_name("example-fhir.json").read_bytes())
EXPLANATION_PARAMETERS: dict[str, Any] = {
    "parameters": [
        {
            "name": "explain",
            "in": "query",
            "description": "A task whose score to explain, or `all`. It may be repeated.",
            "schema": {"type": "array", "items": {"type": "string"}},
        },
        {
            "name": "attention",
            "in": "query",
            "description": "Also return the last layer's attention weights.",
            "schema": {"type": "boolean"},
        },
    ]
}
_ERROR_DESCRIPTIONS = {
    401: "The key is missing or invalid",
    404: "The service does not exist",
    408: "The body did not arrive within the timeout",
    412: "The prefetch is missing or partial",
    413: "The body exceeds a size limit",
    415: "The Content-Encoding is not gzip",
    422: "The body is not valid",
    429: "The server is overloaded: see Retry-After",
    503: "A worker failed, or the server is shutting down",
}
_SCORING_ERROR_STATUSES = (401, 408, 413, 415, 422, 429, 503)
_REFERENCE_PREFIX = "#/components/schemas/"


def make_schema_reference(name: str) -> dict[str, Any]:
    return {"$ref": _REFERENCE_PREFIX + name}


def _describe_errors(*statuses: int) -> dict[str, Any]:
    content = {PROBLEM_MEDIA_TYPE: {"schema": make_schema_reference("Problem")}}
    return {
        str(status): {"description": _ERROR_DESCRIPTIONS[status], "content": content}
        for status in sorted(statuses)
    }


AUTHENTICATED_OPERATION: dict[str, Any] = {
    "security": [{"key": []}, {}],
    "responses": _describe_errors(401),
}
PROBE_OPERATION = {"responses": _describe_errors(503)}


def describe_operation(
    request_schema: dict[str, Any],
    example: object,
    response_schema: dict[str, Any],
    media_type: str = "application/json",
    extra_statuses: tuple[int, ...] = (),
) -> dict[str, Any]:
    """Return the `openapi_extra` of a route that sends its body to a worker."""
    request_content = {media_type: {"schema": request_schema, "example": example}}
    return AUTHENTICATED_OPERATION | {
        "requestBody": {"required": True, "content": request_content},
        "responses": {
            "200": {"content": {media_type: {"schema": response_schema}}},
            **_describe_errors(*_SCORING_ERROR_STATUSES, *extra_statuses),
        },
    }


def add_component_schemas(api: FastAPI) -> None:
    build_base_document = api.openapi

    @cache
    def build_document() -> dict[str, Any]:
        document = build_base_document()
        adapter = TypeAdapter(tuple[Journey, Prediction, Problem, HookCall])
        components = document.setdefault("components", {})
        schemas = components.get("schemas", {})
        schemas |= adapter.json_schema(ref_template=_REFERENCE_PREFIX + "{model}")["$defs"]
        components["schemas"] = {}
        for class_name, schema in schemas.items():
            name = SCHEMA_NAMES.get(class_name, class_name)
            components["schemas"][name] = schema | {"title": name}
        components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        return {key: _rename_references(value) for key, value in document.items()}

    api.openapi = build_document  # type: ignore[method-assign]


def _rename_references(node: Any) -> Any:
    """Replace class names in schema references by their released component names."""
    if isinstance(node, dict):
        return {key: _rename_references(child) for key, child in node.items()}
    if isinstance(node, list):
        return [_rename_references(child) for child in node]
    if isinstance(node, str) and node.startswith(_REFERENCE_PREFIX):
        class_name = node.removeprefix(_REFERENCE_PREFIX)
        return _REFERENCE_PREFIX + SCHEMA_NAMES.get(class_name, class_name)
    return node
