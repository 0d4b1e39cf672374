"""A child process's end of the pipes to the server."""

import os
import pickle
import signal
import sys
from typing import Any

from app.observability import logs
from app.workers.protocol import LENGTH_PREFIX, encode_message


class ParentChannel:
    """Takes over standard input and output. The process exits when the server closes them."""

    def __init__(self) -> None:
        # The server drains its requests on these signals, and needs its workers until it is done.
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, signal.SIG_IGN)
        logs.configure_logging()
        # Libraries print to standard output, so messages use a duplicate of its descriptor.
        self._output = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)

    def send_message(self, message: object) -> None:
        self._output.write(encode_message(message))
        self._output.flush()

    def receive_message(self) -> Any:
        prefix = sys.stdin.buffer.read(LENGTH_PREFIX.size)
        if not prefix:
            sys.exit(0)
        (length,) = LENGTH_PREFIX.unpack(prefix)
        return pickle.loads(sys.stdin.buffer.read(length))
