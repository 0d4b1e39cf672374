"""The CDS Hooks routes."""

from typing import Annotated, Any

from fastapi import FastAPI, HTTPException, Path, Request, Response

from app.api.auth import ApiKeyAuthenticator, get_bearer_token, make_unauthorized_error
from app.api.dispatcher import RequestDispatcher, check_query_parameters
from app.api.openapi import (
    AUTHENTICATED_OPERATION,
    EXAMPLE_FHIR_BUNDLE,
    describe_operation,
    make_schema_reference,
)
from app.cds_hooks.services import DISCOVERY, HOOKS, PREFETCH
from app.cds_hooks.tokens import TokenError, TokenVerifier
from app.observability.audit import get_request_context
from app.workers.protocol import HookRequest

_ServiceId = Annotated[str, Path(json_schema_extra={"enum": [*HOOKS]})]


def _build_example_call() -> dict[str, Any]:
    patient, *resources = (entry["resource"] for entry in EXAMPLE_FHIR_BUNDLE["entry"])
    prefetch = {
        key: {
            "resourceType": "Bundle",
            "type": "searchset",
            "entry": [
                {"resource": resource}
                for resource in resources
                if query.startswith(f"{resource['resourceType']}?")
            ],
        }
        for key, query in PREFETCH.items()
    }
    return {
        "hook": "patient-view",
        "hookInstance": "7b0c4d52-5f0e-4a3b-9a55-0c6f1f6d2e18",
        "context": {"userId": "Practitioner/example", "patientId": patient["id"]},
        "prefetch": prefetch | {"patient": patient},
    }


EXAMPLE_CALL = _build_example_call()


def add_hook_routes(
    api: FastAPI, dispatcher: RequestDispatcher, authenticator: ApiKeyAuthenticator
) -> None:
    settings = dispatcher.settings
    token_verifier = TokenVerifier(settings.cds_issuers)

    def authenticate_client(request: Request, path: str) -> None:
        if not settings.cds_issuers:
            authenticator.authenticate_request(request)
            return
        audience = str(settings.public_url).rstrip("/") + path
        token = get_bearer_token(request).decode("latin-1")
        try:
            get_request_context(request.scope).caller = token_verifier.verify_token(token, audience)
        except TokenError as error:
            raise make_unauthorized_error(
                f"Send a valid JWT in the header Authorization: Bearer. Validation failed: {error}"
            ) from None

    @api.get(
        "/cds-services",
        operation_id="discover_cds_services_get",
        openapi_extra=AUTHENTICATED_OPERATION,
    )
    async def list_services(request: Request) -> dict[str, Any]:
        """List the CDS Hooks services and their prefetch templates."""
        authenticate_client(request, "/cds-services")
        return DISCOVERY

    @api.post(
        "/cds-services/{service}",
        operation_id="call_cds_services__service__post",
        openapi_extra=describe_operation(
            make_schema_reference("HookCall"),
            EXAMPLE_CALL,
            {"type": "object"},
            extra_statuses=(404, 412),
        ),
    )
    async def call_service(request: Request, service: _ServiceId) -> Response:
        """Return one card with the current risks. The example is for `risks-patient-view`."""
        authenticate_client(request, f"/cds-services/{service}")
        if service not in HOOKS:
            raise HTTPException(404, f"The services are {', '.join(HOOKS)}")
        check_query_parameters(request)
        return await dispatcher.dispatch_request(request, HookRequest, hook=HOOKS[service])
