"""Post the example journey to a running server, with each key of BEHRT_API_KEYS."""

import argparse
import os
import ssl
from pathlib import Path

import httpx
from pydantic import SecretStr

from app import EXAMPLE_JOURNEY_PATH
from app.settings import split_keys
from behrt.cli import run_command
from behrt.errors import InputError
from behrt.system.console import log_info


def main() -> None:
    parser = argparse.ArgumentParser("python -m app.smoke", description=__doc__)
    parser.add_argument("url", metavar="URL")
    parser.add_argument("--cert", type=Path, help="trust this certificate for any host name")
    arguments = parser.parse_args()
    ssl_context = ssl.create_default_context(cafile=arguments.cert)
    if arguments.cert:
        ssl_context.check_hostname = False
        ssl_context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    keys = split_keys(SecretStr(os.environ.get("BEHRT_API_KEYS", "")))
    with httpx.Client(
        base_url=arguments.url, verify=ssl_context, trust_env=False, timeout=30
    ) as client:
        for headers in [{b"Authorization": b"Bearer " + key} for key in keys] or [{}]:
            try:
                response = client.post(
                    "/predict", content=EXAMPLE_JOURNEY_PATH.read_bytes(), headers=headers
                )
            except httpx.HTTPError as error:
                raise InputError(
                    f"{arguments.url} did not respond: {type(error).__name__}"
                ) from None
            if response.status_code != 200:
                raise InputError(f"{arguments.url} returned status {response.status_code}")
    model, scores = response.json()["model"], response.json()["scores"]
    log_info(f"{model['name']} {model['version']} returned scores for {len(scores)} tasks")


if __name__ == "__main__":
    run_command(main)
