"""mosec, whose HTTP front end is in Rust. Its workers receive the raw request bodies."""

import os
import sys
from typing import Any

from mosec import Server, Worker

from benchmarks.serving.peer import PeerConfig, PeerScorer, parse_peer_arguments


class ScoringWorker(Worker):
    def __init__(self) -> None:
        Worker.__init__(self)
        self.scorer = PeerScorer(PeerConfig.model_validate_json(os.environ["PEER_CONFIG"]))

    def deserialize(self, data: bytes) -> bytes:
        return data

    def forward(self, data: Any) -> Any:
        return self.scorer.score_bodies(data)

    def serialize(self, data: bytes) -> bytes:
        return data


def main() -> None:
    config, port = parse_peer_arguments()
    os.environ["PEER_CONFIG"] = config.model_dump_json()
    sys.argv[1:] = f"--address 127.0.0.1 --port {port} --timeout 30000 --log-level error".split()
    server, tuning = Server(), config.tuning
    server.append_worker(
        ScoringWorker, tuning.worker_count, tuning.batch_size, max_wait_time=1, route="/predict"
    )
    server.run()


if __name__ == "__main__":
    main()
