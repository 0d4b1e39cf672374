"""`python -m app`: start the worker processes, then serve HTTP."""

import asyncio
import gc
import logging

import uvicorn

from app.api.admission import AdmissionController
from app.api.auth import ApiKeyAuthenticator
from app.api.dispatcher import RequestDispatcher
from app.api.routes import create_app
from app.api.server import HttpServer
from app.arguments import parse_settings
from app.observability import logs
from app.observability.metrics import Metrics
from app.settings import Settings
from app.workers.supervisor import start_worker_pools
from behrt.artifacts.artifact import Bundle
from behrt.cli import run_command

_logger = logging.getLogger("app")


async def run_server(settings: Settings) -> None:
    bundle = Bundle(settings.bundle_path)
    metrics = Metrics(bundle)
    async with start_worker_pools(settings, bundle.version, metrics) as (pools, runtime):
        authenticator = ApiKeyAuthenticator(settings)
        admission = AdmissionController(settings, metrics)
        dispatcher = RequestDispatcher(settings, pools, admission, metrics, bundle.tasks)
        app = create_app(dispatcher, authenticator, bundle, runtime)
        server = HttpServer(app, settings, admission)
        _logger.info("Serving %s %s on %s in %s", bundle.card.name, *runtime)
        if bundle.card.demo:
            _logger.warning("This model was trained on synthetic data. It is not for patient care.")
        if key_ids := authenticator.key_ids.values():
            _logger.info("The API keys, in order, are audited as %s", ", ".join(key_ids))
        gc.freeze()
        await server.serve()


def main() -> None:
    settings = parse_settings()
    loop_factory = uvicorn.Config("", log_config=None).get_loop_factory()
    with logs.log_buffer.run_writer(), asyncio.Runner(loop_factory=loop_factory) as runner:
        runner.run(run_server(settings))


if __name__ == "__main__":
    run_command(main)
