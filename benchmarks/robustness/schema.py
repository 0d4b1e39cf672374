"""Fuzz a demo server with schemathesis: no response may be a 500 or violate the OpenAPI schema."""

import argparse
import subprocess
import sys
import tempfile

from behrt.cli import run_command
from benchmarks.servers import PORT_PLACEHOLDER, ServerCommand, run_server

_CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.robustness.schema", description=__doc__)
    parser.add_argument("--examples", type=int, default=2000, help="the maximum for each route")
    parser.add_argument("--phases", default="examples,coverage,fuzzing")
    arguments = parser.parse_args()
    server_arguments = ("--demo", "--port", PORT_PLACEHOLDER, "--reasons-seconds", 0)
    with (
        run_server(ServerCommand("app", server_arguments)) as server,
        tempfile.TemporaryDirectory() as directory,
    ):
        command = [
            *(sys.executable, "-m", "schemathesis.cli", "run"),
            f"{server.base_url}/openapi.json",
            f"--checks={','.join(_CHECKS)}",
            f"--max-examples={arguments.examples}",
            f"--phases={arguments.phases}",
            *("--seed=0", "--suppress-health-check=all", "--request-timeout=120"),
        ]
        sys.exit(subprocess.run(command, cwd=directory, check=False).returncode)


if __name__ == "__main__":
    run_command(main)
