"""Two threads in one worker, so that it preprocesses a batch while the GPU runs another."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from queue import SimpleQueue
from threading import Lock, Thread
from typing import Any, NoReturn

from app.workers.channel import ParentChannel

THREAD_COUNT = 2


class _RoundRobinLock:
    """A lock that threads acquire in the order of their indices, starting with 0."""

    def __init__(self) -> None:
        self._locks = [Lock() for _ in range(THREAD_COUNT)]
        for lock in self._locks[1:]:
            lock.acquire()

    @contextmanager
    def acquire_turn(self, thread_index: int) -> Iterator[None]:
        self._locks[thread_index].acquire()
        yield
        self._locks[(thread_index + 1) % THREAD_COUNT].release()


class MessagePipeline:
    """Runs one message handler at a time, and switches only inside `release_cpu`.

    Handlers therefore need not be thread-safe. Responses are sent in the order of their messages.
    """

    def __init__(self, channel: ParentChannel) -> None:
        self._channel = channel
        self._receive_lock, self._send_lock = _RoundRobinLock(), _RoundRobinLock()
        self._cpu_lock = Lock()
        self._cpu_lock.acquire()  # The constructing thread holds it until `run_handlers`.

    @contextmanager
    def release_cpu(self) -> Iterator[None]:
        """Let the other thread run while this one blocks."""
        self._cpu_lock.release()
        try:
            yield
        finally:
            self._cpu_lock.acquire()

    def run_handlers(self, handlers: Sequence[Callable[[Any], object]]) -> NoReturn:
        """Run each of `THREAD_COUNT` handlers on a thread, and raise the first one's exception."""
        errors = SimpleQueue[BaseException]()

        def run_thread(thread_index: int) -> None:
            try:
                while True:
                    self._handle_message(thread_index, handlers[thread_index])
            except BaseException as error:  # Includes the SystemExit of a closed channel.
                errors.put(error)

        self._cpu_lock.release()
        for thread_index in range(THREAD_COUNT):
            Thread(target=run_thread, args=(thread_index,), daemon=True).start()
        raise errors.get()

    def _handle_message(self, thread_index: int, handler: Callable[[Any], object]) -> None:
        with self._receive_lock.acquire_turn(thread_index):
            message = self._channel.receive_message()
            self._cpu_lock.acquire()
        try:
            response = handler(message)
        finally:
            self._cpu_lock.release()
        with self._send_lock.acquire_turn(thread_index):
            self._channel.send_message(response)
