"""Prometheus metrics. No label value comes from a request.

Workers return their counts with their responses, so one registry covers all processes.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from app.observability import logs
from app.workers.protocol import ResponseBatch
from behrt.artifacts.artifact import Bundle
from behrt.inference.drift import LOSS_COUNTERS, SCORE_BANDS, DriftCounters
from behrt.schema.journey import ENTRY_KINDS

_LATENCY_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
_STAGES = ("receive", "queue", "prepare", "model", "reply")
type _FamilyTable = dict[Any, Any]
"""Maps (name, help text, *label names) to a map from label values to the sample's value."""


class Metrics:
    def __init__(self, bundle: Bundle) -> None:
        self.registry = registry = CollectorRegistry()
        self._tasks = bundle.tasks
        self._drift_baseline = bundle.card.usual
        self._drift_counters = DriftCounters()
        ProcessCollector(registry=registry)
        registry.register(self)

        def create_histogram(name: str, help_text: str, label: str) -> Histogram:
            return Histogram(name, help_text, [label], registry=registry, buckets=_LATENCY_BUCKETS)

        requests = Counter("behrt_requests", "Responses", ["route", "status"], registry=registry)
        latency = create_histogram("behrt_request_seconds", "Request latency", "route")
        stages = create_histogram("behrt_stage_seconds", "Latency of each stage", "stage")
        self.get_request_counter = cache(requests.labels)
        self.get_latency_histogram = cache(latency.labels)
        self.stage_seconds = {stage: stages.labels(stage) for stage in _STAGES}
        self.queue_depth = Gauge(
            "behrt_queue_depth", "Queued requests", ["lane"], registry=registry
        )
        self.in_flight_bytes = Gauge(
            "behrt_in_flight_bytes", "Size of buffered request bodies", registry=registry
        )
        self._batch_sizes = Histogram(
            "behrt_batch_size",
            "Journeys per inference batch",
            registry=registry,
            buckets=[2**power for power in range(8)],
        )

    def set_model_info(self, labels: dict[str, str]) -> None:
        Info("behrt_model", "The served model", registry=self.registry).info(labels)

    def record_batch(self, batch: ResponseBatch) -> None:
        for stage, seconds in batch.stage_seconds.items():
            self.stage_seconds[stage].observe(seconds)
        for size in batch.batch_sizes:
            self._batch_sizes.observe(size)
        self._drift_counters.update(batch.drift_counts)

    def collect(self) -> Iterator[Metric]:
        yield from _build_families(CounterMetricFamily, self._tabulate_counters())
        yield from _build_families(GaugeMetricFamily, self._tabulate_baseline())

    def _tabulate_counters(self) -> _FamilyTable:
        counts = self._drift_counters
        return {
            ("journeys", "Journeys scored"): {(): counts["journeys", "", 0]},
            ("truncated_journeys", "Journeys longer than the context window"): {
                (): counts["truncated", "", 0]
            },
            ("entries", "Entries available at as_of", "kind"): {
                (kind,): counts["entries", kind, 0] for kind in ENTRY_KINDS
            },
            ("unknown_entries", "Entries with an out-of-vocabulary code", "kind"): {
                (kind,): counts["unknown", kind, 0] for kind in ENTRY_KINDS
            },
            ("scores", "Scores, by the upper bound of their probability band", "task", "band"): {
                (task, str(band)): counts["scores", task, index]
                for task in self._tasks
                for index, band in enumerate(SCORE_BANDS)
            },
            ("withheld_scores", "Scores withheld because of their inputs", "task"): {
                (task,): counts["withheld", task, 0] for task in self._tasks
            },
            ("lost_entries", "Entries that did not reach the model", "kind", "cause"): {
                (kind, cause): counts[cause, kind, 0]
                for kind in ENTRY_KINDS
                for cause in LOSS_COUNTERS
            },
            ("dropped_log_lines", "Log lines dropped because the log was not read"): {
                (): logs.log_buffer.dropped_line_count
            },
        }

    def _tabulate_baseline(self) -> _FamilyTable:
        baseline = self._drift_baseline
        return {
            ("training_truncated_ratio", "Fraction of journeys truncated in training"): (
                {} if baseline.truncated is None else {(): baseline.truncated}
            ),
            ("training_unknown_ratio", "Fraction of entries unknown in training", "kind"): {
                (kind,): ratio for kind, ratio in baseline.unknown.items()
            },
            ("training_scores_ratio", "Fraction of scores per band in training", "task", "band"): {
                (task, str(band)): ratio
                for task, ratios in baseline.scores.items()
                for band, ratio in zip(SCORE_BANDS, ratios, strict=True)
            },
        }


def _build_families(
    family_type: type[CounterMetricFamily | GaugeMetricFamily], table: _FamilyTable
) -> Iterator[Metric]:
    for (name, help_text, *label_names), samples in table.items():
        family = family_type(f"behrt_{name}", help_text, labels=label_names)
        for label_values, value in samples.items():
            family.add_metric(label_values, value)
        yield family
