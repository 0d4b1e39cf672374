"""The codes that an open stay records after `as_of`: a training target, never an input.

The target holds only diagnoses and procedures, without their times. It therefore reveals neither
the stay's duration, nor its outcome, nor whether another stay follows.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from behrt.timeline.timeline import Timeline
from behrt.tokenization.tokenizer import Tokenizer

FUTURE_CODE_COUNT = 1024
"""The target covers this many of the most frequent codes, ancestors included."""
BITSET_BYTES = FUTURE_CODE_COUNT // 8
_TARGET_KINDS = ("diagnoses", "procedures")


class FutureCodeEncoder:
    def __init__(self, tokenizer: Tokenizer) -> None:
        patient_counts = tokenizer.vocabulary.patients
        token_names = sorted(patient_counts, key=patient_counts.__getitem__, reverse=True)
        all_codes = (tuple(name.split("\t")) for name in token_names)
        codes = [code for code in all_codes if code[0] in _TARGET_KINDS][:FUTURE_CODE_COUNT]
        self._bit_masks = {code: 1 << index for index, code in enumerate(codes)}
        self._catalog = tokenizer.catalog
        self._get_lineage_mask = lru_cache(maxsize=2**16)(self._compute_lineage_mask)

    def encode_timeline(self, timeline: Timeline) -> bytes:
        """Return the target as a little-endian bitset, or no bytes if it is empty."""
        bitset = 0
        if open_stay := timeline.open_stay:
            complete_stay = next(
                stay
                for stay in timeline.record.full_timeline.stays
                if open_stay.visit_indices[0] in stay.visit_indices
            )
            for event in complete_stay.events:
                if event.available_at > timeline.as_of and event.kind in _TARGET_KINDS:
                    bitset |= self._get_lineage_mask(event.kind, event.key)
        return bitset.to_bytes(BITSET_BYTES, "little") if bitset else b""

    def _compute_lineage_mask(self, kind: str, key: str) -> int:
        lineage = set(self._catalog.get_lineage(key))
        return sum(self._bit_masks.get((kind, ancestor), 0) for ancestor in lineage)


def unpack_future_codes(bitsets: NDArray[np.bytes_]) -> NDArray[np.uint8]:
    """Return multi-hot targets with shape [examples, FUTURE_CODE_COUNT]."""
    flat_bytes = np.frombuffer(np.ascontiguousarray(bitsets).tobytes(), np.uint8)
    return np.unpackbits(flat_bytes, bitorder="little").reshape(-1, FUTURE_CODE_COUNT)
