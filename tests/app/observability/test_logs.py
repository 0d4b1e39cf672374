import http.client
import subprocess
import sys

from tests.processes import ROOT, find_free_port


def test_unread_log_does_not_block_requests():
    port = find_free_port()
    command = [sys.executable, "-m", "app", "--demo", "--port", str(port)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, cwd=ROOT) as process:
        try:
            assert any(b"Listening" in line for line in process.stderr)
            client = http.client.HTTPConnection("127.0.0.1", port, timeout=10)
            for _ in range(1000):
                client.request("POST", "/predict", "{}")
                assert b"Field required" in client.getresponse().read()
        finally:
            process.terminate()
            process.wait(30)
