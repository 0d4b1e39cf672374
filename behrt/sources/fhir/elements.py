"""The base classes of the FHIR models, which reject any member that R4 does not define."""

from typing import Annotated, Any, ClassVar

from pydantic import (
    BaseModel,
    ConfigDict,
    FailFast,
    StringConstraints,
    ValidationError,
    model_validator,
)
from pydantic.alias_generators import to_camel
from pydantic_core import PydanticCustomError

type Repeated[T] = Annotated[tuple[T, ...], FailFast()]
LowercaseCode = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True)]
_UNKNOWN_MEMBER = PydanticCustomError(
    "unknown_member", "Not a FHIR R4 member of this element; correct its spelling or remove it"
)


class UnknownModifierError(Exception):
    """An element has a `modifierExtension`, which may reverse its meaning."""


class Element(BaseModel):
    # A frozen model is hashable, so pydantic shares it as a default instead of deep-copying it.
    model_config = ConfigDict(alias_generator=to_camel, hide_input_in_errors=True, frozen=True)

    unread_members: ClassVar[str] = "id extension fhir_comments"
    """The valid members that are not fields, in addition to those of the base classes."""
    valid_members: ClassVar[frozenset[str]]

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        names = {field.alias or name for name, field in cls.model_fields.items()}
        for base in cls.__mro__:
            names.update(vars(base).get("unread_members", "").split())
        # `_name` holds the extensions of the primitive `name`.
        cls.valid_members = frozenset(names | {f"_{name}" for name in names})

    @model_validator(mode="before")
    @classmethod
    def _check_members(cls, members: Any) -> Any:
        if isinstance(members, dict) and not cls.valid_members.issuperset(members):
            for name in members:
                if name not in cls.valid_members and name != "modifierExtension":
                    raise ValidationError.from_exception_data(
                        "", [{"type": _UNKNOWN_MEMBER, "loc": (name,), "input": None}]
                    )
            if members["modifierExtension"]:
                raise UnknownModifierError
        return members


class Resource(Element):
    unread_members = "resourceType meta implicitRules language text contained identifier"
    excluded_statuses: ClassVar[tuple[str, ...]] = ("entered-in-error",)
    status: LowercaseCode | None = None

    @property
    def is_actual(self) -> bool:
        return self.status not in self.excluded_statuses


def select_contained(resources: Any, resource_type: str) -> Any:
    """Filter a `contained` array, whose other resources follow other schemas."""
    if not isinstance(resources, list):
        return resources
    return [
        resource
        for resource in resources
        if isinstance(resource, dict) and resource.get("resourceType") == resource_type
    ]
