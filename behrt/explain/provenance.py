"""The mapping from each position and feature of the model's input to fields of the request."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from behrt.schema.journey import ENTRY_KINDS
from behrt.terminology.analytes import get_description
from behrt.timeline.encounters import ClinicalEvent, Encounter
from behrt.timeline.timeline import Timeline
from behrt.tokenization import context
from behrt.tokenization.encoded import EncodedJourney
from behrt.tokenization.tokenizer import Tokenizer
from behrt.tokenization.vocabulary import UNKNOWN_DIAGNOSIS

# Each context family's feature name, request path and description. Families that are not listed,
# such as position and segment, are identical in the references and get no attribution.
_PATIENT_FAMILIES = {
    "age": ("age", "birth_date", "Age"),
    "sex": ("sex", "sex", "Sex"),
    "stays": ("timing", "visits", "Stays so far"),
    "days_in_stay": ("timing", "as_of", "Days in this stay"),
    "days_in_icu": ("timing", "as_of", "Days in intensive care"),
    "days_since_discharge": ("timing", "as_of", "Days since discharge"),
    "days_since_entry": ("timing", "as_of", "Days since the latest entry"),
}
_VISIT_FAMILIES = {
    "days_ago": ("timing", "", "Days since the visit"),
    "days_long": ("timing", ".start", "Days in hospital"),
    "type": ("visit", ".type", "Kind of visit"),
    "planned": ("visit", ".planned", "Planned admission"),
    "icu": ("visit", ".type", "Intensive care"),
}
_FORWARD_FILLED_DESCRIPTIONS = {"bmi": "BMI", "smoking": "Smoking"}


class InputOrigin(NamedTuple):
    feature: str
    paths: tuple[str, ...]
    """Request paths, latest first. Repeats of one code in one visit form one input."""
    description: str
    code: str | None = None
    value: float | str | None = None
    unit: str | None = None


class InputLocation(NamedTuple):
    origin: InputOrigin
    visit_number: int
    """0 for the prediction time; otherwise a 1-based index into `InputProvenance.encounters`."""


type _Origins = dict[object, InputOrigin]
"""Keyed by a context family, an entry's (kind, code key), or a diagnosis's (token id, row)."""


class InputProvenance:
    encoded: EncodedJourney
    encounters: list[Encounter]
    """The encounters that remain after truncation, oldest first."""
    visit_numbers: list[int]
    """The visit number of each position."""
    position_locations: list[InputLocation | None]
    feature_locations: list[InputLocation | None]
    """None for an input that corresponds to no field of the request."""

    def __init__(
        self, timeline: Timeline, tokenizer: Tokenizer, descriptions: dict[str, str]
    ) -> None:
        self._timeline, self._tokenizer, self._descriptions = timeline, tokenizer, descriptions
        window = tokenizer.select_window(timeline)
        self.encoded, self.encounters = tokenizer.encode_window(timeline, window), window.encounters
        self.visit_numbers = [0]
        for visit_number, block in enumerate(window.blocks, start=1):
            self.visit_numbers += [visit_number] * len(block.positions)

        encounters = [*window.omitted_encounters, *window.encounters]
        filled_origins = [*self._iter_forward_filled_origins(encounters)][-len(self.encounters) :]
        self._origins_by_visit = [
            filled_origins[-1] | self._get_patient_origins(window.blocks[-1].latest_entry)
        ]
        for origins, encounter in zip(filled_origins, self.encounters, strict=True):
            self._origins_by_visit.append(
                origins | self._get_visit_origins(encounter) | self._get_entry_origins(encounter)
            )

        self.position_locations = [
            *map(self._locate_input, self.encoded.positions.tolist(), self.visit_numbers)
        ]
        self.feature_locations = [
            self._locate_feature(token_id, first_position)
            for token_id, _, first_position, _ in self.encoded.features.tolist()
        ]

    def _locate_input(self, key: object, visit_number: int) -> InputLocation | None:
        origin = self._origins_by_visit[visit_number].get(key)
        if origin is None and key in _PATIENT_FAMILIES:
            origin = self._origins_by_visit[0].get(key)
        return InputLocation(origin, visit_number) if origin else None

    def _locate_feature(self, token_id: int, position: int) -> InputLocation | None:
        family, *name_parts = self._tokenizer.vocabulary.tokens[token_id].split("\t")
        if family == "primary":
            return self.position_locations[position]
        key = (family, name_parts[0]) if family in ENTRY_KINDS else family
        return self._locate_input(key, self.visit_numbers[position])

    def _get_patient_origins(self, latest_entry_time: int) -> _Origins:
        timeline, kinds = self._timeline, self._tokenizer.kinds
        origins: _Origins = {}
        for family, value in context.get_prediction_context(timeline, latest_entry_time, kinds):
            if family in _PATIENT_FAMILIES:
                feature, path, description = _PATIENT_FAMILIES[family]
                origins[family] = InputOrigin(
                    feature, (path,), description, value=_round_value(value)
                )
        return origins

    def _get_visit_origins(self, encounter: Encounter) -> _Origins:
        timeline, kinds = self._timeline, self._tokenizer.kinds
        visit_context = context.get_visit_context(timeline.record, encounter, 0, kinds)
        origins: _Origins = {}
        for family, value in (*visit_context, *context.get_recency_context(timeline, encounter)):
            if family in _VISIT_FAMILIES:
                feature, path_suffix, description = _VISIT_FAMILIES[family]
                source_encounter = encounter.icu_stays[0] if family == "icu" else encounter
                path = format_visit_path(source_encounter) + path_suffix
                origins[family] = InputOrigin(
                    feature, (path,), description, value=_round_value(value)
                )
        return origins

    def _get_entry_origins(self, encounter: Encounter) -> _Origins:
        tokenizer = self._tokenizer
        events_by_key: dict[object, list[ClinicalEvent]] = defaultdict(list)
        for event in self._get_readable_events(encounter):
            if event.kind == "diagnoses":
                events_by_key[tokenizer.lookup_diagnosis(event.key)].append(event)
            elif event.kind in ENTRY_KINDS:
                is_known = event.key in tokenizer.code_ids[event.kind]
                key = (event.kind, event.key) if is_known else f"unknown_{event.kind}"
                events_by_key[key].append(event)
        return {
            key: self._build_entry_origin(
                events, is_unknown=isinstance(key, str) or key == (UNKNOWN_DIAGNOSIS, 0)
            )
            for key, events in events_by_key.items()
        }

    def _iter_forward_filled_origins(self, encounters: list[Encounter]) -> Iterator[_Origins]:
        """Yield the latest BMI and smoking status as of each of `encounters`."""
        origins: _Origins = {}
        for encounter in encounters:
            for event in self._get_readable_events(encounter):
                if description := _FORWARD_FILLED_DESCRIPTIONS.get(event.kind):
                    origins[event.kind] = InputOrigin(
                        event.kind, (event.path,), description, value=event.value or event.key
                    )
            yield dict(origins)

    def _get_readable_events(self, encounter: Encounter) -> list[ClinicalEvent]:
        """Return the events that the model reads, with the latest that has a value last."""
        kinds = self._tokenizer.get_readable_kinds(encounter.is_open)
        return sorted(
            (event for event in encounter.events if event.kind in kinds),
            key=lambda event: (event.value is not None, event.time, event.value or 0, event.key),
        )

    def _build_entry_origin(self, events: list[ClinicalEvent], is_unknown: bool) -> InputOrigin:
        latest_event, paths = events[-1], tuple(event.path for event in reversed(events))
        kind, code_key = latest_event.kind, latest_event.key
        if is_unknown:
            return InputOrigin(kind, paths, f"{kind.capitalize()} that the model does not know")
        entry = self._timeline.record.get_entry(latest_event)
        catalog = self._tokenizer.catalog
        knowledge_row = catalog.get_knowledge_row(code_key) if kind == "diagnoses" else 0
        fallback_key = catalog.keys[knowledge_row - 1] if knowledge_row else ""
        description = (
            self._descriptions.get(code_key)
            or self._descriptions.get(fallback_key)
            or get_description(code_key)
        )
        return InputOrigin(
            kind, paths, description or entry.code, entry.code, entry.value, entry.unit
        )


def format_visit_path(encounter: Encounter) -> str:
    """Return the request path of the encounter's first visit."""
    return f"visits[{encounter.visit_indices[0]}]"


def _round_value(value: Any) -> Any:
    return round(value, 1) if isinstance(value, float) else value
