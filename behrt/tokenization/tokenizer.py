"""Encoding of a timeline as positions and features, in ExBEHRT's layout.

Each diagnosis has a position. A visit's other entries wrap over its positions, and its context is
added to all of them. Position 0, which the task heads read, has the prediction time's context.
"""

import struct
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import starmap
from math import asinh
from typing import NamedTuple

import numpy as np

from behrt.schema.journey import ENTRY_KINDS
from behrt.terminology.catalog import Catalog
from behrt.terminology.values import MAX_Z_SCORE, Scale
from behrt.timeline.encounters import ClinicalEvent, Encounter
from behrt.timeline.timeline import Timeline
from behrt.tokenization import context
from behrt.tokenization.encoded import FEATURE_DTYPE, POSITION_DTYPE, EncodedJourney
from behrt.tokenization.presets import Architecture
from behrt.tokenization.vocabulary import (
    CATEGORIES,
    CLS,
    CONTEXT_TOKENS,
    DIRECTIONS,
    KNOTS,
    NO_DIAGNOSIS,
    SEP,
    UNKNOWN_DIAGNOSIS,
    Vocabulary,
    make_token_name,
)

MAX_POSITIONS, MAX_FEATURES = 256, 4096
MAX_CODES_PER_VISIT = {
    "diagnoses": 128,
    "procedures": 32,
    "medications": 64,
    "labs": 96,
    "observations": 64,
}
"""The maximum number of distinct codes of each kind that are encoded for one visit."""
_LIFESTYLE_KINDS = ("bmi", "smoking")
_pack_position = struct.Struct("=ii").pack
_pack_feature = struct.Struct("=ifhh").pack
_pack_feature_pair = struct.Struct("=ifhhifhh").pack

Position = tuple[int, int]
"""A token id and a row of the knowledge table."""


class Block(NamedTuple):
    """The tokenized entries of one encounter."""

    positions: list[Position]
    features: list[tuple[int, float, int]]
    """A token id, its weight, and the offset within the block of the position it is added to."""
    is_truncated: bool
    lifestyle: dict[str, str | float]
    """The latest BMI and smoking status in the encounter."""
    latest_entry: int
    packed: dict[object, tuple[bytes, bytes]]
    """The packed positions and features, keyed by sequence offset, visit number and lifestyle."""


BlockCache = dict[tuple[int, ...], Block]
"""Shares tokenized encounters between the prediction times of one record.

A key is an encounter's end, its event count, and then its visit indices."""


class InputWindow(NamedTuple):
    """The part of a timeline that fits the model's input, oldest first."""

    encounters: list[Encounter]
    """Those that were reduced hold only the events that the model reads."""
    blocks: list[Block]
    omitted_encounters: list[Encounter]
    """The older encounters that were left out or reduced, in full."""

    @property
    def is_truncated(self) -> bool:
        return bool(self.omitted_encounters) or any(block.is_truncated for block in self.blocks)


class Tokenizer:
    def __init__(
        self, vocabulary: Vocabulary, catalog: Catalog, architecture: Architecture
    ) -> None:
        self.vocabulary, self.architecture = vocabulary, architecture
        ids = vocabulary.ids
        self.code_ids: dict[str, dict[str, int]] = {
            kind: vocabulary.get_code_ids(kind) for kind in ENTRY_KINDS
        }
        self.scales: dict[int, dict[str, tuple[float, float, list[int]]]] = {}
        """Maps a code's token id and a unit to the center, spread and direction token ids."""
        for name, scale in vocabulary.scales.items():
            code, _, unit = name.rpartition("\t")
            direction_tokens = [ids[make_token_name(name, direction)] for direction in DIRECTIONS]
            self.scales.setdefault(ids[code], {})[unit] = (*scale, direction_tokens)
        trained_codes = {
            kind: {
                key: {unit: Scale(*scale[:2]) for unit, scale in self.scales.get(token, {}).items()}
                for key, token in code_ids.items()
            }
            for kind, code_ids in self.code_ids.items()
        }
        self.catalog = replace(catalog, trained_codes=trained_codes)
        """Records built with this catalog have their entries in the model's codes and units."""
        self.kinds: set[str] = {
            *(ENTRY_KINDS if architecture.stacked else ENTRY_KINDS[:1]),
            *architecture.context,
        }
        """The event and context kinds that this architecture uses."""
        self._open_stay_kinds = self.kinds.intersection(vocabulary.open_stay_kinds)
        self._context_ids = {
            family: [ids[name] for name in names] for family, names in CONTEXT_TOKENS.items()
        }
        self.lookup_diagnosis = lru_cache(maxsize=2**16)(self._lookup_diagnosis)

    def __reduce__(self) -> tuple[object, ...]:
        return Tokenizer, (self.vocabulary, self.catalog, self.architecture)

    def encode(self, timeline: Timeline, cache: BlockCache | None = None) -> EncodedJourney:
        return self.encode_window(timeline, self.select_window(timeline, cache))

    def encode_edited(
        self, edited: Timeline, original: Timeline, cache: BlockCache
    ) -> EncodedJourney:
        """Encode the result of `original.edit_events`, reusing its blocks of unedited visits."""
        visit_pairs = zip(edited.record.visits, original.record.visits, strict=True)
        edited_indices = {index for index, (new, old) in enumerate(visit_pairs) if new is not old}
        return self.encode(
            edited,
            {key: block for key, block in cache.items() if edited_indices.isdisjoint(key[2:])},
        )

    def select_window(self, timeline: Timeline, cache: BlockCache | None = None) -> InputWindow:
        """Take the newest encounters that fit, and older diagnoses that they do not repeat."""
        cache = {} if cache is None else cache
        encounters = timeline.encounters
        blocks: list[Block] = []  # Newest first.
        position_capacity, feature_capacity = MAX_POSITIONS - 1, MAX_FEATURES
        for encounter in reversed(encounters):
            # A later `as_of` only appends events to an encounter, so their count identifies them.
            key = (encounter.end, len(encounter.events), *encounter.visit_indices)
            block = cache.get(key) or cache.setdefault(key, self._build_block(encounter))
            position_capacity -= len(block.positions)
            feature_capacity -= len(block.features)
            if position_capacity < 0 or feature_capacity < 0:
                return self._reduce_window(timeline, blocks)
            blocks.append(block)
        return InputWindow(encounters, blocks[::-1], [])

    def _reduce_window(self, timeline: Timeline, newest_blocks: list[Block]) -> InputWindow:
        """Keep as many of `newest_blocks` whole as leaves capacity for every older diagnosis."""
        encounters = timeline.encounters[::-1]
        summaries = self._summarize_encounters(timeline)
        sizes = [len(summary[1].positions) if summary else 0 for summary in summaries]
        whole_count = len(newest_blocks)
        position_count = sum(len(block.positions) for block in newest_blocks)
        summary_count = sum(sizes[whole_count:])
        while whole_count > 1 and position_count + summary_count >= MAX_POSITIONS:
            whole_count -= 1
            position_count -= len(newest_blocks[whole_count].positions)
            summary_count += sizes[whole_count]
        kept = [*zip(encounters, newest_blocks[:whole_count], strict=False)]
        for encounter, block in filter(None, summaries[whole_count:]):
            if position_count + len(block.positions) < MAX_POSITIONS:
                position_count += len(block.positions)
                kept.append((encounter, block))
        kept.reverse()
        return InputWindow(
            [encounter for encounter, _ in kept],
            [block for _, block in kept],
            timeline.encounters[: len(encounters) - whole_count],
        )

    def _summarize_encounters(self, timeline: Timeline) -> list[tuple[Encounter, Block] | None]:
        """For each encounter, newest first, its diagnoses that no later one has; None if none."""
        diagnoses_by_visit = defaultdict(list)
        for event in timeline.diagnoses:
            diagnoses_by_visit[event.visit_index].append(event)
        summaries: list[tuple[Encounter, Block] | None] = []
        later_keys = set[str]()
        for encounter in reversed(timeline.encounters):
            events = [
                event
                for visit_index in encounter.visit_indices
                for event in diagnoses_by_visit[visit_index]
                if event.key not in later_keys
            ]
            if events and "diagnoses" in self.get_readable_kinds(encounter.is_open):
                later_keys.update(event.key for event in events)
                summary = replace(encounter, events=events)
                summaries.append((summary, self._build_block(summary)))
            else:
                summaries.append(None)
        return summaries

    def count_omitted_codes(self, timeline: Timeline, window: InputWindow) -> Counter[str]:
        """Count, by entry kind, the distinct known codes that `window` does not encode."""
        encoded: set[object] = set()
        for block in window.blocks:
            encoded.update(block.positions, (token for token, _, _ in block.features))
        omitted = set[tuple[str, str]]()
        for encounter in timeline.encounters:
            kinds = self.get_readable_kinds(encounter.is_open)
            for term in {event.term for event in encounter.events}:
                if term.kind in kinds and term.kind in self.code_ids:
                    code = (
                        self.lookup_diagnosis(term.key)
                        if term.kind == "diagnoses"
                        else self.code_ids[term.kind].get(term.key)
                    )
                    if code and code not in encoded:
                        omitted.add((term.entry_kind, term.key))
        return Counter(kind for kind, _ in omitted)

    def encode_window(self, timeline: Timeline, window: InputWindow) -> EncodedJourney:
        blocks = window.blocks
        initial_lifestyle: dict[str, str | float] = {}
        for encounter in window.omitted_encounters:
            kinds = self.get_readable_kinds(encounter.is_open).intersection(_LIFESTYLE_KINDS)
            initial_lifestyle |= _get_latest_lifestyle(
                {
                    kind: [event for event in encounter.events if event.kind == kind]
                    for kind in kinds
                }
            )
        lifestyle, lifestyles = tuple(sorted(initial_lifestyle.items())), []
        for block in blocks:
            if block.lifestyle:
                lifestyle = tuple(sorted((dict(lifestyle) | block.lifestyle).items()))
            lifestyles.append(lifestyle)

        prediction_context = context.get_prediction_context(
            timeline, blocks[-1].latest_entry if blocks else None, self.kinds
        )
        positions = [_pack_position(CLS, 0)]
        features = self._pack_context([*prediction_context, *lifestyle], 0, 0)
        last = 0
        for visit_number, block in enumerate(blocks):
            encounter = window.encounters[visit_number]
            lifestyle = lifestyles[visit_number]
            first, last = last + 1, last + len(block.positions)
            if not (packed := block.packed.get(placement := (first, visit_number, lifestyle))):
                visit_context = context.get_visit_context(
                    timeline.record, encounter, visit_number, self.kinds
                )
                block_features = [
                    _pack_feature(token, weight, first + offset, first + offset)
                    for token, weight, offset in block.features
                ]
                block_features += self._pack_context([*visit_context, *lifestyle], first, last)
                packed = block.packed[placement] = (
                    b"".join(starmap(_pack_position, block.positions)),
                    b"".join(block_features),
                )
            positions.append(packed[0])
            features.append(packed[1])
            if "timing" in self.kinds:
                features += self._pack_context(
                    context.get_recency_context(timeline, encounter), first, last
                )
        return EncodedJourney(
            np.frombuffer(b"".join(positions), POSITION_DTYPE),
            np.frombuffer(b"".join(features), FEATURE_DTYPE),
            truncated=window.is_truncated,
        )

    def get_readable_kinds(self, in_open_stay: bool) -> set[str]:
        return self._open_stay_kinds if in_open_stay else self.kinds

    def _lookup_diagnosis(self, key: str) -> Position:
        """Return the token id of `key` or of its nearest relative, and its knowledge row."""
        relatives = map(self.code_ids["diagnoses"].get, self.catalog.get_lineage(key))
        row = self.catalog.get_knowledge_row(key) if self.architecture.knowledge else 0
        return next(filter(None, relatives), UNKNOWN_DIAGNOSIS), row

    def _build_block(self, encounter: Encounter) -> Block:
        is_open = encounter.is_open
        kinds, events = self.get_readable_kinds(is_open), defaultdict(list)
        latest_entry = encounter.start if is_open else encounter.end
        for event in encounter.events:
            if event.kind in kinds:
                events[event.kind].append(event)
                if event.available_at > latest_entry:
                    latest_entry = event.available_at

        is_primary: dict[Position, bool] = defaultdict(bool)
        for event in events["diagnoses"]:
            is_primary[self.lookup_diagnosis(event.key)] |= event.primary
        positions = [*is_primary]
        if is_truncated := len(positions) > MAX_CODES_PER_VISIT["diagnoses"]:
            # Token ids rise as frequency falls, and the rarest diagnoses matter most.
            positions.sort(key=lambda position: (is_primary[position], position), reverse=True)
            del positions[MAX_CODES_PER_VISIT["diagnoses"] :]
        positions.sort(key=lambda position: (not is_primary[position], position))
        positions = positions or [(NO_DIAGNOSIS, 0)]
        features = []
        if "primary" in self.kinds:
            token = self._context_ids["primary"][0]
            features = [
                (token, 1.0, offset)
                for offset, position in enumerate(positions)
                if is_primary[position]
            ]

        for kind in ENTRY_KINDS[1:]:
            if kind not in events:
                continue
            code_ids, unknown_token = self.code_ids[kind], self._context_ids[f"unknown_{kind}"][0]
            events_by_token = defaultdict(list)
            for event in events[kind]:
                events_by_token[code_ids.get(event.key, unknown_token)].append(event)
            is_truncated |= len(events_by_token) > MAX_CODES_PER_VISIT[kind]
            for index, token in enumerate(sorted(events_by_token)[: MAX_CODES_PER_VISIT[kind]]):
                features.append((token, 1.0, offset := index % len(positions)))
                if token in self.scales:
                    features += self._encode_values(token, events_by_token[token], offset)
        if self.architecture.separator:
            positions.append((SEP, 0))
        return Block(
            positions, features, is_truncated, _get_latest_lifestyle(events), latest_entry, {}
        )

    def _encode_values(
        self, token: int, events: list[ClinicalEvent], offset: int
    ) -> list[tuple[int, float, int]]:
        """Encode the z-score of one code's latest value, and the trend of its values."""
        scales = self.scales[token]
        if len(events) == 1:
            if (value := events[0].value) is None or (scale := scales.get(events[0].unit)) is None:
                return []
            z_score, (high, low, _) = asinh((value - scale[0]) / scale[1]), scale[2]
            return [
                (high, min(z_score, MAX_Z_SCORE), offset)
                if z_score > 0
                else (low, min(-z_score, MAX_Z_SCORE), offset)
            ]
        readings = [
            (event.time, event.unit, event.value)
            for event in events
            if event.value is not None and event.unit in scales
        ]
        if not readings:
            return []
        readings.sort()
        unit = readings[-1][1]
        center, spread, (high, low, trend) = scales[unit]
        values = {time: value for time, reading_unit, value in readings if reading_unit == unit}
        if len(values) < len(readings):
            values_by_time: dict[int, list[float]] = {}
            for time, reading_unit, value in readings:
                if reading_unit == unit:
                    values_by_time.setdefault(time, []).append(value)
            values = {time: sum(group) / len(group) for time, group in values_by_time.items()}
        z_scores = [asinh((value - center) / spread) for value in values.values()]
        if max(z_scores) > MAX_Z_SCORE or min(z_scores) < -MAX_Z_SCORE:
            z_scores = [max(-MAX_Z_SCORE, min(MAX_Z_SCORE, z_score)) for z_score in z_scores]
        features = [(high if z_scores[-1] > 0 else low, abs(z_scores[-1]), offset)]
        if half_length := len(z_scores) // 2:
            change = (sum(z_scores[-half_length:]) - sum(z_scores[:half_length])) / half_length
            features.append((trend, change, offset))
        return features

    def _pack_context(
        self, context_features: Iterable[context.ContextFeature], first: int, last: int
    ) -> list[bytes]:
        features = []
        for family, value in context_features:
            tokens, knots = self._context_ids[family], KNOTS.get(family)
            if knots is None:
                features.append(
                    _pack_feature(tokens[CATEGORIES[family].index(value)], 1.0, first, last)
                )
                continue
            upper_index = bisect_right(knots, value, 1)
            if upper_index == len(knots) or value <= (lower_knot := knots[upper_index - 1]):
                features.append(_pack_feature(tokens[upper_index - 1], 1.0, first, last))
            else:
                weight = (value - lower_knot) / (knots[upper_index] - lower_knot)
                pair = (
                    tokens[upper_index],
                    weight,
                    first,
                    last,
                    tokens[upper_index - 1],
                    1 - weight,
                    first,
                    last,
                )
                features.append(_pack_feature_pair(*pair))
        return features


def _get_latest_lifestyle(events: Mapping[str, list[ClinicalEvent]]) -> dict[str, str | float]:
    return {
        kind: max((event.time, event.value or event.key) for event in events[kind])[1]
        for kind in _LIFESTYLE_KINDS
        if events.get(kind)
    }
