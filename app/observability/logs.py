"""Logging of one JSON object per line to standard error."""

import logging
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

import orjson

from app.problems import format_traceback

_MAX_BUFFERED_LINES = 50_000
# Pipe writes of up to 4 KiB are atomic, so the workers' lines cannot split these.
_MAX_LINES_PER_WRITE = 8
_FLUSH_INTERVAL_SECONDS = 0.05
_PROJECT_LOGGERS = ("app", "behrt")


def format_log_line(level: str, event: str, **fields: object) -> bytes:
    record = {"time": datetime.now(UTC), "level": level, "event": event, **fields}
    return orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE | orjson.OPT_UTC_Z)


def _write_stderr(lines: bytes) -> None:
    with open(sys.stderr.fileno(), "wb", closefd=False) as stream:
        stream.write(lines)


class _JsonHandler(logging.Handler):
    def __init__(self, write_line: Callable[[bytes], None]) -> None:
        super().__init__()
        self._write_line = write_line

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.name not in _PROJECT_LOGGERS:
            # After the first line, libraries print object reprs, which may contain a journey.
            message = message.partition("\n")[0]
        fields = {"message": message.encode(errors="replace").decode()}
        if error := record.exc_info and record.exc_info[1]:
            fields["error"] = format_traceback(error)
        self._write_line(format_log_line(record.levelname.lower(), "message", **fields))


def configure_logging(write_line: Callable[[bytes], None] = _write_stderr) -> None:
    logging.basicConfig(handlers=[_JsonHandler(write_line)], level=logging.WARNING, force=True)
    logging.getLogger("app").setLevel(logging.INFO)
    logging.captureWarnings(True)


class LogBuffer:
    """A bounded buffer that a thread flushes, so a blocked log reader cannot stall the server."""

    def __init__(self) -> None:
        self._lines = deque[bytes]()
        self.dropped_line_count = 0

    def add_line(self, line: bytes) -> None:
        if len(self._lines) < _MAX_BUFFERED_LINES:
            self._lines.append(line)
        else:
            self.dropped_line_count += 1

    @contextmanager
    def run_writer(self) -> Iterator[None]:
        configure_logging(self.add_line)
        stop_event = threading.Event()
        thread = threading.Thread(target=self._flush_until_stopped, args=[stop_event], daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop_event.set()
            thread.join(2)

    def _flush_until_stopped(self, stop_event: threading.Event) -> None:
        while not stop_event.wait(_FLUSH_INTERVAL_SECONDS) or self._lines:
            while self._lines:
                line_count = min(_MAX_LINES_PER_WRITE, len(self._lines))
                try:
                    _write_stderr(b"".join([self._lines.popleft() for _ in range(line_count)]))
                except OSError:
                    self.dropped_line_count += line_count


log_buffer = LogBuffer()
