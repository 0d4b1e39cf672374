"""LitServe. Its workers receive the raw request bodies."""

from typing import Annotated, Any

from fastapi import Depends, Request, Response
from litserve import LitAPI, LitServer

from benchmarks.serving.peer import PeerConfig, PeerScorer, parse_peer_arguments


async def _read_body(request: Request) -> bytes:
    return await request.body()


class ScoringApi(LitAPI):  # type: ignore[misc]
    def __init__(self, peer_config: PeerConfig) -> None:
        batch_size = peer_config.tuning.batch_size
        super().__init__(max_batch_size=batch_size, batch_timeout=0.001 if batch_size > 1 else 0)
        self.peer_config = peer_config

    def setup(self, device: str) -> None:
        self.scorer = PeerScorer(self.peer_config)

    def decode_request(self, request: Annotated[bytes, Depends(_read_body)]) -> bytes:
        return request

    def predict(self, bodies: Any) -> Any:
        return self.scorer.score_bodies(bodies)

    def encode_response(self, output: bytes) -> Response:
        return Response(output, media_type="application/json")


def main() -> None:
    config, port = parse_peer_arguments()
    server = LitServer(
        ScoringApi(config),
        "cpu",
        1,
        workers_per_device=config.tuning.worker_count,
        fast_queue=config.tuning.use_variant,
    )
    server.run("127.0.0.1", port, log_level="error", generate_client_file=False, access_log=False)


if __name__ == "__main__":
    main()
