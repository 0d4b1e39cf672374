from threading import Event

import pytest

from app.workers.pipeline import MessagePipeline


class ListChannel:
    """Delivers `messages`, then exits as `ParentChannel` does once every response is sent."""

    def __init__(self, messages):
        self._messages, self._message_count = iter(messages), len(messages)
        self._is_complete = Event()
        self.responses = []

    def receive_message(self):
        if (message := next(self._messages, None)) is None:
            self._is_complete.wait(10)
            raise SystemExit(0)
        return message

    def send_message(self, response):
        self.responses.append(response)
        if len(self.responses) == self._message_count:
            self._is_complete.set()


def test_next_message_is_handled_during_a_wait_and_responses_keep_their_order():
    channel, second_handled, completion_order = ListChannel([1, 2, 3]), Event(), []
    pipeline = MessagePipeline(channel)

    def handle_message(message):
        if message == 1:
            with pipeline.release_cpu():
                second_handled.wait(10)
        completion_order.append(message)
        second_handled.set()
        return -message

    with pytest.raises(SystemExit):
        pipeline.run_handlers([handle_message, handle_message])
    assert completion_order == [2, 1, 3]
    assert channel.responses == [-1, -2, -3]


def test_exception_in_a_handler_reaches_the_main_thread():
    pipeline = MessagePipeline(ListChannel([0]))
    with pytest.raises(ZeroDivisionError):
        pipeline.run_handlers([lambda message: 1 / message] * 2)
