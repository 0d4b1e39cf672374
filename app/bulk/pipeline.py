"""Scoring of a source's partitions in parallel processes."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from app.bulk.output import EncodedRows, Row, RowWriter
from app.bulk.summary import RowSummary
from app.problems import convert_error_to_problem
from app.scoring import Failure, call_isolated, explain_prediction, score_timelines
from behrt.artifacts.artifact import Bundle
from behrt.explain.options import ExplanationOptions
from behrt.inference.precisions import Precision, load_engine
from behrt.inference.scorer import Scorer
from behrt.inference.session import Device
from behrt.schema.journey import AsOf, Journey
from behrt.schema.prediction import Prediction
from behrt.sources.parallel import map_partitions
from behrt.sources.source import RejectedRecord, Source
from behrt.terminology.catalog import SiteMaps
from behrt.timeline.as_of import select_as_of
from behrt.timeline.live import make_live_journey
from behrt.timeline.timeline import Timeline

if TYPE_CHECKING:
    from behrt.explain.explainer import Explainer

_BATCH_SIZE = 16
type _Record = Journey | RejectedRecord


@dataclass(frozen=True)
class PartitionScorer:
    """Scores one partition per call. It is pickled, so each process loads the model lazily."""

    bundle: Bundle
    device: Device
    precision: Precision
    stay_gap_minutes: float | None
    site_maps: SiteMaps
    stay_event: Literal["admission", "discharge"] | None
    as_of: AsOf | None
    start_time: datetime
    """The meaning of `now`, in `as_of` and in every journey."""
    explanation_options: ExplanationOptions | None
    writer: RowWriter

    @cached_property
    def scorer(self) -> Scorer:
        engine = load_engine(self.bundle, self.device, self.precision).engine
        return Scorer(self.bundle, engine, self.stay_gap_minutes, self.site_maps)

    @cached_property
    def explainer(self) -> "Explainer":
        from behrt.explain.explainer import Explainer  # Deferred because it imports torch.

        return Explainer(self.bundle, self.device != "cpu")

    def __call__(self, records: Iterator[_Record]) -> tuple[EncodedRows, RowSummary]:
        # Loaded outside `call_isolated`, so that a load error stops the run.
        scorer = self.scorer
        inputs = (
            (record, timeline) for record in records for timeline in self._build_timelines(record)
        )
        rows: list[Row] = []
        for batch in batched(inputs, _BATCH_SIZE):
            results = score_timelines(scorer, [timeline for _, timeline in batch])
            for (record, timeline), result in zip(batch, results, strict=True):
                if options := self.explanation_options:
                    result = explain_prediction(self.explainer, result, timeline, options)
                rows.append(_build_row(record, result))
        return self.writer.encode_rows(rows), RowSummary.from_rows(rows)

    def _build_timelines(self, record: _Record) -> Iterator[Timeline | Failure]:
        if isinstance(record, RejectedRecord):
            yield Failure(convert_error_to_problem(record.error))
            return
        as_of = self.as_of
        if (as_of or record.as_of) == "now":
            record, as_of = make_live_journey(record, self.start_time), None
        if self.stay_event is None:
            yield call_isolated(self.scorer.build_timeline, record, as_of)
        else:
            yield from self._cut_at_stays(record, as_of)

    def _cut_at_stays(self, journey: Journey, as_of: AsOf | None) -> Iterator[Timeline | Failure]:
        if as_of or journey.as_of:
            record, max_time = select_as_of(journey, self.scorer.build_record, as_of)
        else:
            # Here `as_of` is only an upper bound, so an open stay does not require it.
            record = self.scorer.build_record(journey)
            max_time = record.last_time
        for stay in record.full_timeline.stays:
            prediction_time = stay.start if self.stay_event == "admission" else stay.end
            if prediction_time <= max_time:
                yield call_isolated(record.cut_at, prediction_time)


def score_source(
    source: Source, partition_scorer: PartitionScorer, output_path: Path
) -> tuple[RowSummary, Counter[str]]:
    """Write the rows to `output_path`. Return their summary and the `set_aside` counts."""
    summary, set_aside = RowSummary(), Counter[str]()

    def iterate_chunks() -> Iterator[EncodedRows]:
        for chunk, chunk_summary in map_partitions(source, partition_scorer, "Scoring", set_aside):
            summary.add_summary(chunk_summary)
            yield chunk

    partition_scorer.writer.write_file(iterate_chunks(), output_path)
    return summary, set_aside


def _build_row(record: _Record, result: Prediction | Failure) -> Row:
    if not isinstance(result, Failure):
        return result
    location = record.location if isinstance(record, RejectedRecord) else "scoring"
    return {"patient_id": record.patient_id, "instance": location, **result.problem}
