"""The accepted members, against an independent model of the specification."""

from typing import get_args

import pytest
from fhir.resources.R4B import get_fhir_model_class

from behrt.sources.fhir.elements import Element
from behrt.sources.fhir.resources import RESOURCE_MODELS


def iter_classes(annotation):
    if isinstance(annotation, type):
        yield annotation
    for argument in get_args(annotation):
        yield from iter_classes(argument)


def iter_rejected_members(model, reference_model):
    fields = {field.alias: field for field in model.model_fields.values()}
    for reference_field in reference_model.model_fields.values():
        name = reference_field.alias
        if name not in model.valid_members | {"modifierExtension"}:
            yield f"{model.__name__}.{name}"
        elif name in fields and name != "contained":
            for child in iter_classes(fields[name].annotation):
                if issubclass(child, Element):
                    reference_type = next(iter_classes(reference_field.annotation))
                    yield from iter_rejected_members(child, reference_type.get_model_klass())


@pytest.mark.parametrize("resource_type", RESOURCE_MODELS)
def test_every_valid_member_is_accepted(resource_type):
    model, reference_model = RESOURCE_MODELS[resource_type], get_fhir_model_class(resource_type)
    assert list(iter_rejected_members(model, reference_model)) == []
