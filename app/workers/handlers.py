"""A worker's handling of a batch of requests: parse each, score all together, encode each."""

import math
import pickle
from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import orjson

from app.cds_hooks.calls import build_current_journey, find_next_page_urls, validate_hook_call
from app.cds_hooks.cards import build_cards, build_unscored_cards
from app.cds_hooks.pagination import fetch_remaining_pages, get_allowed_server
from app.fhir.risk_assessment import build_risk_assessments
from app.problems import check_content_size
from app.scoring import Failure, call_isolated, explain_prediction, score_timelines
from app.settings import Settings
from app.workers.bodies import decompress_body, parse_fhir_bundle, partition_batch
from app.workers.protocol import (
    LARGE_BODY_BYTES,
    BatchRequest,
    BodyRequest,
    ConvertRequest,
    ErrorResponse,
    FhirRequest,
    HookRequest,
    PredictRequest,
    ReasonsRequest,
    RerouteResponse,
    SplitResponse,
    SuccessResponse,
    WorkerRequest,
    WorkerResponse,
)
from behrt.errors import LimitError
from behrt.explain.options import ExplanationOptions
from behrt.inference.drift import DriftCounters
from behrt.inference.scorer import Scorer
from behrt.schema.journey import Journey
from behrt.schema.parsing import decode_journey, load_json, split_batch, validate_journey
from behrt.schema.prediction import Prediction
from behrt.sources.fhir.request import UnscorableRecordError
from behrt.tasks.definitions import Tasks
from behrt.timeline.timeline import Timeline

if TYPE_CHECKING:
    from behrt.explain.explainer import Explainer


class _ReportContext(NamedTuple):
    """What is needed to render a prediction as RiskAssessments or CDS Hooks cards."""

    journey: Journey
    build_report: Callable[[Prediction, Tasks], object]
    bundle_timestamp: date | None = None


class _ParsedRequest(NamedTuple):
    timelines: Sequence[Timeline | Failure]
    explanation_options: ExplanationOptions | None = None
    report_context: _ReportContext | None = None


class RequestHandler:
    def __init__(
        self,
        scorer: Scorer,
        settings: Settings,
        explainer: "Explainer | None" = None,
        reroutes_slow_requests: bool = False,
    ) -> None:
        self._scorer = scorer
        self._settings = settings
        self._explainer = explainer
        self._reroutes_slow_requests = reroutes_slow_requests
        self.drift_counters = DriftCounters()

    def handle_requests(self, requests: Sequence[WorkerRequest]) -> list[WorkerResponse]:
        """Return one response per request. An error affects only its request or journey."""
        parsed_requests = [call_isolated(self._parse_request, request) for request in requests]
        timelines = [
            timeline
            for parsed in parsed_requests
            if isinstance(parsed, _ParsedRequest)
            for timeline in parsed.timelines
        ]
        results = iter(score_timelines(self._scorer, timelines))

        responses = []
        for request, parsed in zip(requests, parsed_requests, strict=True):
            if isinstance(parsed, _ParsedRequest):
                request_results = list(islice(results, len(parsed.timelines)))
                response = call_isolated(self._build_response, request, parsed, request_results)
            else:
                response = parsed
            if isinstance(response, Failure):
                response = _encode_failure(request, response)
            responses.append(response)
        return responses

    def _parse_request(self, request: WorkerRequest) -> _ParsedRequest | WorkerResponse:
        """Return the timelines to score, or the response if the request needs no inference."""
        if isinstance(request, ReasonsRequest):
            if not request.reasons_context:  # The response that it repeats has no prediction.
                return ErrorResponse(request.request_id, 422, b"")
            options = ExplanationOptions(tuple(self._scorer.tasks))
            return self._prepare_report(pickle.loads(request.reasons_context), options)

        assert isinstance(request, BodyRequest)
        max_bytes = LARGE_BODY_BYTES if self._reroutes_slow_requests else request.body.max_bytes
        content = decompress_body(request.body, max_bytes)
        if len(content) > max_bytes:
            return RerouteResponse(request.request_id)
        match request:
            case PredictRequest():
                return self._parse_journeys([content], request.explanation_options)
            case BatchRequest():
                return self._parse_batch(request, content)
            case FhirRequest():
                journey, _, timestamp = parse_fhir_bundle(content, request.as_of, self._settings)
                context = _ReportContext(journey, build_risk_assessments, timestamp)
                return self._prepare_report(context)
            case HookRequest():
                return self._parse_hook_call(request, content)
            case ConvertRequest():
                return self._convert_bundle(request, content)
        raise TypeError(f"No handler for {type(request).__name__}")

    def _parse_batch(self, request: BatchRequest, content: bytes) -> _ParsedRequest | SplitResponse:
        items = split_batch(content, self._settings.max_batch_journeys)
        if not request.explanation_options and len(parts := partition_batch(items)) > 1:
            return SplitResponse(request.request_id, [b"[%b]" % b",".join(part) for part in parts])
        return self._parse_journeys(items, request.explanation_options)

    def _parse_journeys(
        self, items: list[bytes], options: ExplanationOptions | None
    ) -> _ParsedRequest:
        settings, explanation_cost = self._settings, 0

        def parse_journey(item: bytes) -> Timeline:
            nonlocal explanation_cost
            check_content_size(len(item), settings.max_journey_bytes)
            timeline = self._scorer.build_timeline(validate_journey(decode_journey(item), settings))
            if options:
                position_count = len(self._scorer.tokenizer.encode(timeline).positions)
                cost = position_count * max(1, len(options.tasks))
                if explanation_cost + cost > settings.max_explained_slots:
                    raise LimitError(
                        f"Explanations are limited to {settings.max_explained_slots:,} slots times "
                        "tasks per request; request fewer tasks, or send this journey separately"
                    )
                explanation_cost += cost
            return timeline

        return _ParsedRequest([call_isolated(parse_journey, item) for item in items], options)

    def _parse_hook_call(
        self, request: HookRequest, content: bytes
    ) -> _ParsedRequest | WorkerResponse:
        call = validate_hook_call(load_json(content), request.hook)
        pages = {}
        if next_page_urls := find_next_page_urls(call):
            get_allowed_server(call, self._settings)  # Rejects the call before it is rerouted.
            if self._reroutes_slow_requests:
                return RerouteResponse(request.request_id)
            pages = fetch_remaining_pages(call, next_page_urls, self._settings)
        try:
            journey = build_current_journey(call, pages, datetime.now(UTC), self._settings)
        except UnscorableRecordError as error:
            cards = build_unscored_cards(self._scorer.model_id, str(error))
            return SuccessResponse(request.request_id, orjson.dumps(cards), prediction_count=0)
        return self._prepare_report(_ReportContext(journey, build_cards))

    def _prepare_report(
        self, context: _ReportContext, options: ExplanationOptions | None = None
    ) -> _ParsedRequest:
        journey, _, timestamp = context
        timeline = self._scorer.build_timeline(journey, open_stay_default=timestamp)
        return _ParsedRequest([timeline], options, context)

    def _convert_bundle(self, request: ConvertRequest, content: bytes) -> SuccessResponse:
        journey, set_aside, timestamp = parse_fhir_bundle(content, request.as_of, self._settings)
        if timestamp and not journey.as_of:
            # If the timestamp is selected, the journey needs it to get the same scores alone.
            timeline = self._scorer.build_timeline(journey, open_stay_default=timestamp)
            journey = timeline.record.journey
        document = journey.model_dump(mode="json", exclude_defaults=True)
        content = orjson.dumps({"journey": document, "set_aside": set_aside})
        return SuccessResponse(request.request_id, content, prediction_count=0)

    def _build_response(
        self, request: WorkerRequest, parsed: _ParsedRequest, results: list[Prediction | Failure]
    ) -> WorkerResponse:
        # The journey of a `ReasonsRequest` was counted with the request that it repeats.
        if not isinstance(request, ReasonsRequest):
            for result in results:
                if not isinstance(result, Failure):
                    self.drift_counters.add_prediction(result)
        if options := parsed.explanation_options:
            assert self._explainer
            deadline = request.deadline if isinstance(request, ReasonsRequest) else math.inf
            results = [
                explain_prediction(self._explainer, result, timeline, options, deadline)
                for result, timeline in zip(results, parsed.timelines, strict=True)
            ]
        if isinstance(request, BatchRequest):
            return _encode_batch(request, results)
        (result,) = results
        if isinstance(result, Failure):
            return _encode_failure(request, result)
        if parsed.report_context:
            return self._encode_report(request, parsed.report_context, result)
        return SuccessResponse(request.request_id, orjson.dumps(result), 1)

    def _encode_report(
        self, request: WorkerRequest, context: _ReportContext, prediction: Prediction
    ) -> SuccessResponse:
        report = context.build_report(prediction, self._scorer.tasks)
        reasons_context = b""
        if isinstance(request, FhirRequest | HookRequest) and request.returns_reasons_context:
            reasons_context = pickle.dumps(context)
        return SuccessResponse(request.request_id, orjson.dumps(report), 1, reasons_context)


def _encode_batch(request: BatchRequest, results: list[Prediction | Failure]) -> SuccessResponse:
    items = [result.problem if isinstance(result, Failure) else result for result in results]
    prediction_count = sum(not isinstance(result, Failure) for result in results)
    return SuccessResponse(request.request_id, orjson.dumps(items), prediction_count)


def _encode_failure(request: WorkerRequest, failure: Failure) -> ErrorResponse:
    problem = failure.problem
    return ErrorResponse(request.request_id, problem["status"], orjson.dumps(problem))
