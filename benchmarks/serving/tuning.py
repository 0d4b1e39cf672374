"""Choose each peer's fastest configuration for each set of journeys and connection count."""

import math
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from pydantic import TypeAdapter

from behrt.artifacts.artifact import Bundle
from behrt.artifacts.encoder_weights import load_encoder
from behrt.inference.session import Device
from behrt.system.atomic_write import write_atomically
from behrt.system.cpu_quota import count_usable_cores
from behrt.tokenization.encoded import build_model_inputs, pad_journeys
from benchmarks.servers import PORT_PLACEHOLDER, ServerCommand, run_server
from benchmarks.serving.peer import PeerConfig, Tuning
from benchmarks.serving.timing import time_server, warm_up_server
from benchmarks.serving.workload import Workload
from model_export.graph import write_graph
from model_export.parity import generate_probe_inputs

ONNX_PEERS = ("mosec", "litserve")
PEERS = (*ONNX_PEERS, "torch")
_TRIAL_SECONDS, _SHORT_TRIAL_SECONDS = 3, 2
_GPU_TUNINGS = {
    "mosec": ((1, 4), (1, 16), (0.5, 4), (0.5, 16)),
    "litserve": ((1, 4), (0.75, 16)),
}
"""Workers per core and batch size. The short mode tries only these."""


class Scenario(NamedTuple):
    journey_set: str
    connection_count: int

    def __str__(self) -> str:
        return f"{self.journey_set} with {self.connection_count} connections"


class Trial(NamedTuple):
    requests_per_second: float
    tuning: Tuning


_CACHE_SCHEMA = TypeAdapter(dict[str, Trial])


class PeerTuner:
    """Caches its results for each model, device, core count and version of a peer."""

    def __init__(
        self, workload: Workload, device: Device, requests_paths: dict[str, Path], is_short: bool
    ) -> None:
        self._workload, self._device, self._requests_paths = workload, device, requests_paths
        self._is_short = is_short
        model_version = workload.bundle.model_id["version"]
        self._cache_directory = workload.work_directory / "peers" / model_version

    def build_command(
        self, peer: str, tuning: Tuning, graph_path: Path | None = None
    ) -> ServerCommand:
        config = PeerConfig(
            bundle_path=self._workload.bundle_path,
            graph_path=graph_path or self._ensure_stock_graph(),
            device=self._device,
            tuning=tuning,
        )
        arguments = (config.model_dump_json(), PORT_PLACEHOLDER)
        return ServerCommand(f"benchmarks.serving.{peer}_peer", arguments)

    def find_best_trials(
        self, peer: str, scenarios: list[Scenario], use_cache: bool
    ) -> dict[Scenario, Trial]:
        """Return the fastest trial of `peer` in each of `scenarios`."""
        machine = f"{self._device}-{count_usable_cores()}-cores"
        filename = f"{peer}-{version(peer)}-{machine}{'-short' * self._is_short}.json"
        cache_path = self._cache_directory / filename
        best_trials = {}
        if use_cache and cache_path.exists():
            best_trials = _CACHE_SCHEMA.validate_json(cache_path.read_bytes())
        if untuned := [scenario for scenario in scenarios if str(scenario) not in best_trials]:
            best_trials |= self._run_trials(peer, untuned)
            with write_atomically(cache_path) as temporary_path:
                temporary_path.write_bytes(_CACHE_SCHEMA.dump_json(best_trials, indent=1))
        return {scenario: best_trials[str(scenario)] for scenario in scenarios}

    def _run_trials(self, peer: str, scenarios: list[Scenario]) -> dict[str, Trial]:
        trials: dict[str, list[Trial]] = {str(scenario): [] for scenario in scenarios}
        seconds = _SHORT_TRIAL_SECONDS if self._is_short else _TRIAL_SECONDS
        paths, max_count = self._requests_paths, max(count for _, count in scenarios)
        for tuning in _list_tunings(peer, self._device, self._is_short):
            with run_server(self.build_command(peer, tuning)) as server:
                warm_up_server(server, paths[scenarios[0].journey_set], max_count)
                for scenario in scenarios:
                    path = paths[scenario.journey_set]
                    result = time_server(server, path, seconds, scenario.connection_count)
                    trials[str(scenario)].append(Trial(result.per_second, tuning))
            rates = (f"{name}: {trials[name][-1].requests_per_second:.0f}" for name in trials)
            print(f"Tuning {peer}, {tuning}; {', '.join(rates)}", flush=True)
        return {
            name: max(trials[name], key=lambda trial: trial.requests_per_second) for name in trials
        }

    def _ensure_stock_graph(self) -> Path:
        path = self._cache_directory / "stock.onnx"
        if not path.exists():
            with write_atomically(path) as temporary_path:
                _export_stock_graph(self._workload.bundle, temporary_path)
        return path


def _list_tunings(peer: str, device: Device, is_short: bool) -> list[Tuning]:
    core_count = count_usable_cores()
    gpu_tunings = [
        Tuning(worker_count=math.ceil(core_count * core_fraction), batch_size=batch_size)
        for core_fraction, batch_size in _GPU_TUNINGS.get(peer, ())
        if device == "cuda"
    ]
    if is_short and gpu_tunings:
        return gpu_tunings
    tunings = [Tuning(worker_count=core_count), Tuning(worker_count=1, thread_count=core_count)]
    if peer in ONNX_PEERS:
        tunings.append(Tuning(worker_count=core_count + 1))
        batch_sizes = (2, 32) if device == "cuda" else (2,)
        tunings += [Tuning(worker_count=core_count, batch_size=size) for size in batch_sizes]
    if peer != "mosec":
        tunings.append(Tuning(worker_count=core_count, use_variant=True))
    return tunings + gpu_tunings


def _export_stock_graph(bundle: Bundle, path: Path) -> None:
    """Export the model with standard ONNX operators, as `torch.onnx.export` does by default."""
    sequences = list(generate_probe_inputs(bundle))[2:6]
    example_inputs = build_model_inputs(*pad_journeys(sequences), bundle.knowledge)
    with patch("torch.onnx.is_in_onnx_export", return_value=False):
        write_graph(load_encoder(bundle), example_inputs, path)
