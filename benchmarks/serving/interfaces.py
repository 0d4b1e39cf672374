"""Measure each scoring interface on the paper-size model, and the server's startup and memory."""

import argparse
import re
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import orjson

from behrt.cli import run_command
from behrt.schema.journey import ENTRY_KINDS, Journey
from behrt.system.text_files import read_lines
from benchmarks.load import run_load, serialize_journey
from benchmarks.memory import format_quarter_peaks, list_process_tree, sample_rss_until_exit
from benchmarks.servers import ServerProcess, build_app_command, run_server
from benchmarks.serving.workload import Workload, add_workload_options


def _measure_request_rate(
    client: httpx.Client, route: str, bodies: Sequence[bytes], concurrency: int
) -> float:
    def post_body(body: bytes) -> None:
        client.post(route, content=body).raise_for_status()

    start_time = time.perf_counter()
    with ThreadPoolExecutor(concurrency) as pool:
        list(pool.map(post_body, bodies))
    return len(bodies) / (time.perf_counter() - start_time)


def _fetch_model_totals(client: httpx.Client) -> tuple[float, float]:
    """Return the server's cumulative seconds in the model, and its count of journeys."""
    metrics = client.get("/metrics").text
    seconds, journey_count = (
        float(re.findall(f"{re.escape(name)} (.*)", metrics)[0])
        for name in ('behrt_stage_seconds_sum{stage="model"}', "behrt_batch_size_sum")
    )
    return seconds, journey_count


def _count_entries(journey: Journey) -> int:
    return sum(len(getattr(visit, kind)) for visit in journey.visits for kind in ENTRY_KINDS)


def measure_overhead(workload: Workload, server: ServerProcess) -> None:
    journeys = [
        journey for journey in workload.journeys["short"] if 45 <= _count_entries(journey) <= 55
    ]
    requests_path = workload.write_requests("50-entries", journeys)
    with server.create_client() as client:
        initial_seconds, initial_count = _fetch_model_totals(client)
        total_ms = 1000 / run_load(server, requests_path, 5, 1).per_second
        final_seconds, final_count = _fetch_model_totals(client)
    model_ms = 1000 * (final_seconds - initial_seconds) / (final_count - initial_count)
    print(
        f"50 entries, one connection: model {model_ms:.2f} ms, other {total_ms - model_ms:.2f} ms"
    )


def measure_http_throughput(
    workload: Workload, server: ServerProcess, journey_set: str, round_count: int
) -> None:
    journeys = workload.journeys[journey_set]
    requests_path = workload.write_requests(journey_set, journeys)
    batch_body = f"[{','.join(map(serialize_journey, journeys))}]".encode()
    single_rates, batch_rates = [], []
    with server.create_client() as client:
        _measure_request_rate(client, "/predict/batch", [batch_body] * 2, 2)  # Warm up.
        for _ in range(round_count):
            single_rates.append(run_load(server, requests_path, 4, 16).per_second)
            batch_rates.append(_measure_request_rate(client, "/predict/batch", [batch_body] * 8, 2))
    print(
        f"{journey_set}, journeys/s: /predict {statistics.median(single_rates):.0f}, "
        f"/predict/batch {statistics.median(batch_rates) * len(journeys):.0f}"
    )


def measure_bulk_scoring(workload: Workload, journey_set: str, journey_count: int) -> None:
    lines = [f"{serialize_journey(journey)}\n" for journey in workload.journeys[journey_set]]
    with TemporaryDirectory(dir=workload.work_directory) as directory:
        data_path, output_path = (
            Path(directory, "journeys.jsonl"),
            Path(directory, "scores.parquet"),
        )
        with data_path.open("w", encoding="utf-8") as file:
            file.writelines(islice(cycle(lines), journey_count))
        command = [
            *(sys.executable, "-m", "app.score", f"--model={workload.bundle_path}"),
            *(f"--data={data_path}", f"--out={output_path}"),
        ]
        start_time = time.perf_counter()
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            rss_samples = sample_rss_until_exit(process, 0.5)
            seconds = time.perf_counter() - start_time
            stderr = process.communicate()[1]
    if not re.search(rf"\b{journey_count:,} \w+ and 0 error rows", stderr):
        sys.exit(f"app.score did not score all {journey_count:,} journeys:\n{stderr}")
    print(
        f"  app.score on {journey_count:,}: {journey_count / seconds:.0f} journeys/s, "
        f"peak MB in each quarter: {format_quarter_peaks(rss_samples)}"
    )


def _build_patient_bundles(export_directory: Path) -> list[bytes]:
    """Return a Bundle for each patient of a bulk export, with its referenced Medications."""
    paths = sorted(export_directory.glob("*.ndjson*"))
    resources_by_patient, medications = defaultdict(list), {}
    for resource in (orjson.loads(line) for path in paths for line in read_lines(path)):
        reference = f"{resource['resourceType']}/{resource['id']}"
        if resource["resourceType"] == "Medication":
            medications[reference] = resource
        else:
            patient_reference = resource.get("subject", {}).get("reference", reference)
            resources_by_patient[patient_reference].append(resource)
    bodies = []
    for resources in resources_by_patient.values():
        references = {
            resource.get("medicationReference", {}).get("reference") for resource in resources
        }
        resources += [medications[name] for name in sorted(references & medications.keys())]
        entries = [{"resource": resource} for resource in resources]
        bundle = {"resourceType": "Bundle", "type": "collection", "entry": entries}
        bodies.append(orjson.dumps(bundle))
    return bodies


def measure_fhir_route(workload: Workload, bodies: list[bytes], reasons_seconds: float) -> None:
    command = build_app_command(workload.bundle_path, "--reasons-seconds", reasons_seconds)
    with run_server(command) as server, server.create_client() as client:
        warm_up_body = serialize_journey(workload.journeys["short"][0])
        client.post("/predict?explain=all", content=warm_up_body)
        scorable_bodies = [
            body
            for body in bodies
            if b'"prediction"' in client.post("/predict/fhir", content=body).content
        ]
        latencies_ms = []
        for body in scorable_bodies[:9]:
            # A request waits for reasons only if the explanation worker is idle.
            time.sleep(reasons_seconds * 5)
            latencies_ms.append(1000 / _measure_request_rate(client, "/predict/fhir", [body], 1))
        rate = _measure_request_rate(client, "/predict/fhir", scorable_bodies * 15, 16)
    kilobytes = statistics.median(map(len, scorable_bodies)) / 1000
    print(
        f"FHIR, {len(scorable_bodies)} Bundles of a median {kilobytes:.0f} kB, "
        f"--reasons-seconds {reasons_seconds}: {statistics.median(latencies_ms):.0f} ms with one "
        f"connection, {rate:.0f} requests/s with 16"
    )


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.serving.interfaces", description=__doc__)
    add_workload_options(parser)
    parser.add_argument(
        "--journeys",
        type=int,
        default=200_000,
        help="the number of short journeys for app.score; it also scores 5%% as many real ones",
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--fhir", type=Path, metavar="DIRECTORY", help="a bulk export in NDJSON")
    arguments = parser.parse_args()
    workload = Workload(arguments.data, arguments.work, arguments.model)
    journey_counts = {"real": max(1, arguments.journeys // 20), "short": arguments.journeys}
    with run_server(build_app_command(workload.bundle_path)) as server:
        print(f"Time to the first response: {server.startup_seconds:.1f} s")
        time.sleep(2)
        measure_overhead(workload, server)
        for journey_set, journey_count in journey_counts.items():
            measure_http_throughput(workload, server, journey_set, arguments.rounds)
            measure_bulk_scoring(workload, journey_set, journey_count)
        max_rss = max(worker.memory_info().rss for worker in list_process_tree(server.pid)[1:])
        print(f"Resident memory of the largest worker: {max_rss / 1e6:.0f} MB")
    if arguments.fhir:
        bodies = _build_patient_bundles(arguments.fhir)[:40]
        for reasons_seconds in (0, 0.4):
            measure_fhir_route(workload, bodies, reasons_seconds)


if __name__ == "__main__":
    run_command(main)
