"""FastAPI with eager PyTorch."""

import multiprocessing
import socket
from multiprocessing.synchronize import Barrier

import torch
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool

from behrt.artifacts.artifact import Bundle
from behrt.artifacts.encoder_weights import load_encoder
from benchmarks.serving.peer import PeerConfig, PeerScorer, parse_peer_arguments


def run_worker(config: PeerConfig, port: int, startup_barrier: Barrier) -> None:
    torch.set_num_threads(config.tuning.thread_count)
    model = load_encoder(Bundle(config.bundle_path)).fold_hierarchy()
    if config.device == "cuda":
        model = model.cuda()
    scorer = PeerScorer(config, model.run_inference)
    api = FastAPI()

    @api.post("/predict")
    async def score_request(request: Request) -> Response:
        body = await request.body()
        if config.tuning.use_variant:
            content = await run_in_threadpool(scorer.score_body, body)
        else:
            content = scorer.score_body(body)
        return Response(content, media_type="application/json")

    startup_barrier.wait()
    # SO_REUSEPORT balances connections more evenly than uvicorn's shared listener does.
    listener = socket.create_server(("127.0.0.1", port), reuse_port=True)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    uvicorn.Server(uvicorn.Config(api, access_log=False)).run([listener])


def main() -> None:
    config, port = parse_peer_arguments()
    # Forked workers share the imported torch, which has started no thread or CUDA context yet.
    context = multiprocessing.get_context("fork")
    startup_barrier = context.Barrier(config.tuning.worker_count)
    workers = [
        context.Process(target=run_worker, args=(config, port, startup_barrier))
        for _ in range(config.tuning.worker_count)
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


if __name__ == "__main__":
    main()
