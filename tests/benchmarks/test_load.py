import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import orjson
import pytest

from behrt.schema.parsing import validate_journey
from benchmarks.load import run_load, write_requests
from benchmarks.servers import ServerProcess
from tests.journeys import load_example

pytestmark = pytest.mark.skipif(not shutil.which("wrk"), reason="wrk is not on PATH")

EXPECTED_RISKS = {"mortality": 0.25, "hospital_mortality": None}
SCORED = {"status": "ok", "probability": 0.25}
WITHHELD = {"status": "not_applicable", "reason": "no stay is open"}


class FixedResponseHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Length", str(len(self.server.response_body)))
        self.end_headers()
        self.wfile.write(self.server.response_body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def mock_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), FixedResponseHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("mortality", "hospital_mortality", "is_correct"),
    [
        ({"curve": [{"probability": 0.9}], "status": "ok", "tier": 2} | SCORED, WITHHELD, True),
        ({"curve": [{"probability": 0.25}]} | SCORED | {"probability": 0.28}, WITHHELD, False),
        (WITHHELD, WITHHELD, False),
        (SCORED, SCORED, False),
    ],
    ids=["additional fields", "incorrect risk", "missing score", "unexpected score"],
)
def test_load_counts_only_responses_with_the_expected_risks(
    mock_server, tmp_path, mortality, hospital_mortality, is_correct
):
    journey = validate_journey(load_example() | {"patient_id": "p1"})
    scores = {"hospital_mortality": hospital_mortality, "mortality": mortality}
    mock_server.response_body = orjson.dumps({"id": 1, "patient_id": "p1", "scores": scores})
    requests_path = write_requests(tmp_path / "requests.tsv", [journey], [EXPECTED_RISKS])
    server = ServerProcess(f"http://127.0.0.1:{mock_server.server_port}", pid=0, startup_seconds=0)
    result = run_load(server, requests_path, seconds=1, connection_count=1)
    assert (result.per_second > 0) == is_correct
    assert (result.failed == 0) == is_correct
