"""Architecture presets: each published model is a configuration of the same encoder."""

from typing import Literal

from pydantic import BaseModel

Context = Literal["age", "sex", "segment", "position", "bmi", "smoking", "primary", "timing"]


class ModelSize(BaseModel, frozen=True):
    layers: int
    width: int
    heads: int
    feed_forward: int


class Architecture(BaseModel, frozen=True):
    name: str
    context: tuple[Context, ...]
    """Features added to every position of a visit. `primary` is added only to that diagnosis."""
    stacked: bool = False
    """ExBEHRT: procedures, medications, labs and observations wrap over diagnosis positions."""
    knowledge: bool = False
    """DK-BEHRT: the codes' descriptions bias the attention."""
    hierarchy: bool = False
    """A diagnosis is also embedded by its ICD ancestors and its description."""
    separator: bool = False
    masking: float = 0.15
    prolonged_stay: bool = False
    paper_size: ModelSize


_BEHRT_SIZE = ModelSize(layers=6, width=288, heads=12, feed_forward=512)
_BEHRT_CONTEXT: tuple[Context, ...] = ("age", "segment", "position")

ARCHITECTURES = {
    architecture.name: architecture
    for architecture in (
        Architecture(
            name="dk-exbehrt",
            context=(*_BEHRT_CONTEXT, "sex", "bmi", "smoking", "primary", "timing"),
            stacked=True,
            knowledge=True,
            hierarchy=True,
            masking=0.5,
            paper_size=_BEHRT_SIZE,
        ),
        Architecture(
            name="dk-behrt",
            context=("age", "sex", "position"),
            knowledge=True,
            masking=0.5,
            paper_size=ModelSize(layers=4, width=384, heads=6, feed_forward=1536),
        ),
        Architecture(
            name="exbehrt",
            context=(*_BEHRT_CONTEXT, "sex", "bmi", "smoking"),
            stacked=True,
            separator=True,
            paper_size=_BEHRT_SIZE,
        ),
        Architecture(name="behrt", context=_BEHRT_CONTEXT, separator=True, paper_size=_BEHRT_SIZE),
        Architecture(
            name="med-bert",
            context=("position", "primary"),
            prolonged_stay=True,
            paper_size=ModelSize(layers=6, width=192, heads=6, feed_forward=64),
        ),
    )
}
DEFAULT_ARCHITECTURE = "dk-exbehrt"

MODEL_SIZES = {
    "tiny": ModelSize(layers=2, width=32, heads=2, feed_forward=64),
    "small": ModelSize(layers=2, width=64, heads=4, feed_forward=128),
    "medium": ModelSize(layers=4, width=128, heads=4, feed_forward=256),
}
