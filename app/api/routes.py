"""The ASGI application and its routes. Workers do all parsing and scoring of bodies.

Operation ids are explicit because generated clients depend on them.
"""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.routing import APIRoute
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from app.api.auth import ApiKeyAuthenticator
from app.api.dispatcher import FHIR_MEDIA_TYPE, RequestDispatcher, check_query_parameters
from app.api.errors import handle_http_error, handle_input_error
from app.api.hosts import restrict_hosts
from app.api.openapi import (
    AUTHENTICATED_OPERATION,
    EXAMPLE_FHIR_BUNDLE,
    EXAMPLE_JOURNEY,
    EXPLANATION_PARAMETERS,
    PROBE_OPERATION,
    add_component_schemas,
    describe_operation,
    make_schema_reference,
)
from app.cds_hooks.routes import add_hook_routes
from app.observability.audit import AuditMiddleware
from app.page import add_page_routes
from app.workers.protocol import (
    BatchRequest,
    ConvertRequest,
    FhirRequest,
    PredictRequest,
    RuntimeInfo,
)
from behrt.artifacts.artifact import Bundle
from behrt.artifacts.model_card import (
    CohortSummary,
    DriftBaseline,
    Recalibration,
    TaskMetrics,
    TrainingSupport,
)
from behrt.errors import InputError
from behrt.tasks.definitions import Task
from behrt.tokenization.presets import ModelSize


class ServedModel(BaseModel):
    name: str
    version: str
    architecture: str
    demo: bool
    provider: str
    precision: str
    size: ModelSize
    language_model: str | None
    stay_gap_minutes: float
    tasks: dict[str, Task]
    left_out: dict[str, str]
    cohort: CohortSummary
    test: dict[str, TaskMetrics]
    support: TrainingSupport
    usual: DriftBaseline
    recalibration: Recalibration | None


class _RequestOnlyRoute(APIRoute):
    """A route whose endpoint takes only the `Request`, and so needs no dependency resolution."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.app = self._call_endpoint

    async def _call_endpoint(self, scope: Scope, receive: Receive, send: Send) -> None:
        response: Response = await self.endpoint(Request(scope, receive))
        await response(scope, receive, send)


def create_app(
    dispatcher: RequestDispatcher,
    authenticator: ApiKeyAuthenticator,
    bundle: Bundle,
    runtime: RuntimeInfo,
) -> ASGIApp:
    settings, metrics, card = dispatcher.settings, dispatcher.metrics, bundle.card
    metrics.set_model_info({"name": card.name, **runtime._asdict()})
    model_fields = card.model_dump() | runtime._asdict() | {"architecture": card.architecture.name}
    if settings.stay_gap_minutes is not None:
        model_fields["stay_gap_minutes"] = settings.stay_gap_minutes
    served_model = ServedModel(**model_fields, tasks=bundle.tasks)

    api = FastAPIOffline(
        title="behrt-risk",
        summary="Calibrated clinical risks from patient journeys. Not a certified medical device.",
        version=version("behrt-risk"),
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
        # FastAPI's OpenTelemetry would export request details to any endpoint in the environment.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers={HTTPException: handle_http_error, InputError: handle_input_error},
    )
    add_component_schemas(api)
    _add_journey_routes(api, dispatcher, authenticator)
    _add_fhir_routes(api, dispatcher, authenticator)
    add_page_routes(api)
    add_hook_routes(api, dispatcher, authenticator)
    _add_status_routes(api, dispatcher, authenticator, served_model)
    # The router tries routes in order, so the most frequently used one goes first.
    api.router.routes.sort(key=lambda route: getattr(route, "path", None) != "/predict")
    app = restrict_hosts(api, settings)
    return AuditMiddleware(app, metrics, bundle.model_id, settings.caller_header)


def _add_journey_routes(
    api: FastAPI, dispatcher: RequestDispatcher, authenticator: ApiKeyAuthenticator
) -> None:
    async def predict_journey(request: Request) -> Response:
        """Score every task of the model at the journey's `as_of`."""
        authenticator.authenticate_request(request)
        options = dispatcher.parse_explanation_query(request)
        return await dispatcher.dispatch_request(
            request, PredictRequest, explanation_options=options
        )

    journey, prediction, problem = map(make_schema_reference, ("Journey", "Prediction", "Problem"))
    api.router.add_api_route(
        "/predict",
        predict_journey,
        methods=["POST"],
        operation_id="predict_predict_post",
        openapi_extra=describe_operation(journey, EXAMPLE_JOURNEY, prediction)
        | EXPLANATION_PARAMETERS,
        route_class_override=_RequestOnlyRoute,
    )

    batch_operation = describe_operation(
        {"type": "array", "items": journey},
        [EXAMPLE_JOURNEY],
        {"type": "array", "items": {"anyOf": [prediction, problem]}},
    )

    @api.post(
        "/predict/batch",
        operation_id="predict_batch_predict_batch_post",
        openapi_extra=batch_operation | EXPLANATION_PARAMETERS,
    )
    async def predict_batch(request: Request) -> Response:
        """Results keep the request's order. An invalid journey gets an error at its index."""
        authenticator.authenticate_request(request)
        options = dispatcher.parse_explanation_query(request)
        return await dispatcher.dispatch_request(request, BatchRequest, explanation_options=options)


def _add_fhir_routes(
    api: FastAPI, dispatcher: RequestDispatcher, authenticator: ApiKeyAuthenticator
) -> None:
    any_object = {"type": "object"}

    @api.post(
        "/predict/fhir",
        operation_id="predict_fhir_predict_fhir_post",
        response_class=Response,
        openapi_extra=describe_operation(
            any_object, EXAMPLE_FHIR_BUNDLE, any_object, FHIR_MEDIA_TYPE
        ),
    )
    async def predict_fhir(request: Request, as_of: str = "") -> Response:
        """Score one patient's R4 Bundle. Returns RiskAssessments, with risks as percentages."""
        authenticator.authenticate_request(request)
        check_query_parameters(request, ["as_of"])
        return await dispatcher.dispatch_request(request, FhirRequest, as_of=as_of)

    @api.post(
        "/convert/fhir",
        operation_id="convert_fhir_convert_fhir_post",
        response_class=Response,
        openapi_extra=describe_operation(any_object, EXAMPLE_FHIR_BUNDLE, any_object),
    )
    async def convert_fhir(request: Request, as_of: str = "") -> Response:
        """Return the `journey` that /predict/fhir would score, and the `set_aside` counts."""
        authenticator.authenticate_request(request)
        check_query_parameters(request, ["as_of"])
        return await dispatcher.dispatch_request(request, ConvertRequest, as_of=as_of)


def _add_status_routes(
    api: FastAPI,
    dispatcher: RequestDispatcher,
    authenticator: ApiKeyAuthenticator,
    served_model: ServedModel,
) -> None:
    @api.get("/model", operation_id="model_model_get", openapi_extra=AUTHENTICATED_OPERATION)
    async def get_model(request: Request) -> ServedModel:
        """Return the model card, and the execution provider and precision in use."""
        authenticator.authenticate_request(request)
        return served_model

    @api.get("/healthz", operation_id="live_healthz_get", openapi_extra=PROBE_OPERATION)
    async def check_liveness() -> dict[str, str]:
        """503 after a GPU fault, a worker timeout or a failed worker restart."""
        if error := dispatcher.pools.health_error:
            raise HTTPException(503, f"Restart the server: {error}")
        return {"status": "ok"}

    @api.get("/readyz", operation_id="is_ready_readyz_get", openapi_extra=PROBE_OPERATION)
    async def check_readiness() -> dict[str, str]:
        """The port opens only after warm-up. 503 during shutdown, and when liveness fails."""
        if dispatcher.admission.is_draining:
            raise HTTPException(503, "The server is shutting down")
        return await check_liveness()

    @api.get(
        "/metrics",
        operation_id="measurements_metrics_get",
        response_class=Response,
        openapi_extra=AUTHENTICATED_OPERATION,
    )
    async def get_metrics(request: Request) -> Response:
        """Return the metrics in the Prometheus text format."""
        authenticator.authenticate_request(request, accepts_metrics_keys=True)
        content = generate_latest(dispatcher.metrics.registry)
        return Response(content, media_type=CONTENT_TYPE_PLAIN_0_0_4)
