"""The CDS Hooks services and their request schema."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

_PATIENT_QUERY = "patient={{context.patientId}}"
# US Core guarantees these two searches only with `category` and `intent`, and some EHRs need them.
_CATEGORIES = "laboratory,vital-signs,social-history,survey"
_INTENTS = "order,original-order,reflex-order,filler-order,instance-order,plan"
PREFETCH = {
    "patient": "Patient/{{context.patientId}}",
    "encounters": f"Encounter?{_PATIENT_QUERY}&_include=Encounter:location",
    "conditions": f"Condition?{_PATIENT_QUERY}",
    "procedures": f"Procedure?{_PATIENT_QUERY}",
    "medications": f"MedicationRequest?{_PATIENT_QUERY}&intent={_INTENTS}"
    "&_include=MedicationRequest:medication",
    "observations": f"Observation?{_PATIENT_QUERY}&category={_CATEGORIES}",
}
_TRIGGER_DESCRIPTIONS = {
    "patient-view": "when a chart is opened",
    "encounter-start": "at admission",
    "encounter-discharge": "at discharge",
}
HOOKS = {f"risks-{hook}": hook for hook in _TRIGGER_DESCRIPTIONS}
"""Each hook, by service id."""
DISCOVERY = {
    "services": [
        {
            "id": service,
            "hook": hook,
            "title": f"Clinical risks {_TRIGGER_DESCRIPTIONS[hook]}",
            "description": "Calibrated risks from the patient's whole record, "
            + _TRIGGER_DESCRIPTIONS[hook],
            "prefetch": PREFETCH,
        }
        for service, hook in HOOKS.items()
    ]
}


class _HookModel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, hide_input_in_errors=True)


class HookContext(_HookModel):
    user_id: str
    patient_id: str
    encounter_id: str | None = None


class FhirAuthorization(_HookModel, alias_generator=None):
    access_token: str = Field(pattern=r"^[!-~]+$")
    token_type: Literal["Bearer", "bearer"]


class HookCall(_HookModel):
    """A CDS Hooks request. Every key of the service's `prefetch` is required."""

    hook: str
    hook_instance: str
    context: HookContext
    prefetch: dict[str, Any] | None = None
    fhir_server: str | None = None
    fhir_authorization: FhirAuthorization | None = None
