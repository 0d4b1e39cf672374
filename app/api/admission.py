"""Admission control: every limit on load is applied here."""

from app.observability.metrics import Metrics
from app.settings import Settings
from app.workers.pool import WorkerPool

# Large bodies may use only part of the budget, so that they cannot starve small ones.
_MAX_SMALL_BODY_BYTES = 2**18
_LARGE_BODY_BUDGET_FRACTION = 0.9


class OverloadError(Exception):
    """A limit on load was reached. The response is a 429."""


class AdmissionController:
    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self._settings = settings
        self._in_flight_bytes = 0
        self.is_draining = False
        """Whether shutdown has begun. Readiness then fails, but requests are still admitted."""
        metrics.in_flight_bytes.set_function(lambda: self._in_flight_bytes)

    def can_accept_connection(self, open_connection_count: int) -> bool:
        return open_connection_count < self._settings.max_connections

    def check_queue_capacity(self, pool: WorkerPool) -> None:
        settings = self._settings
        capacity = settings.max_explain_queue if pool.name == "explain" else settings.max_queue
        if pool.queue_depth >= capacity:
            raise OverloadError

    def get_queue_timeout_error(
        self, pool: WorkerPool, queue_seconds: float
    ) -> OverloadError | None:
        settings = self._settings
        is_quick = pool.name == "quick"
        timeout = settings.queue_timeout_seconds if is_quick else settings.work_timeout_seconds
        return OverloadError() if queue_seconds > timeout else None

    def reserve_bytes(self, chunk_size: int, body_size: int, max_body_bytes: int) -> None:
        """Account for one more chunk of a body whose size, with that chunk, is `body_size`."""
        budget: float = self._settings.max_bytes_in_flight
        if body_size > _MAX_SMALL_BODY_BYTES:
            budget = max(budget * _LARGE_BODY_BUDGET_FRACTION, max_body_bytes)
        if self._in_flight_bytes + chunk_size > budget:
            raise OverloadError
        self._in_flight_bytes += chunk_size

    def release_bytes(self, size: int) -> None:
        self._in_flight_bytes -= size
