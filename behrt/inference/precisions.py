"""The choice of which graphs a bundle keeps, and of the device and precision that serve it."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, get_args

import numpy as np
import orjson
from numpy.typing import NDArray

from behrt.artifacts.artifact import Artifact, Bundle, get_graph_filename, write_files
from behrt.errors import InputError
from behrt.inference.devices import select_device
from behrt.inference.engines import BATCH_POSITIONS, Engine, KnowledgeTable, make_sequential_engine
from behrt.inference.packed_engine import create_packed_engine
from behrt.inference.precision_check import (
    PRECISION_REPORTS_FILE,
    VALIDATION_COHORT,
    PrecisionCheck,
    PrecisionReport,
)
from behrt.inference.session import CPU_PROVIDER, CUDA_PROVIDER, Device, OnnxSession
from behrt.modeling.calibration import Calibration
from behrt.schema.journey import Journey
from behrt.system.console import log_info
from behrt.tokenization.encoded import EncodedJourney

ReducedPrecision = Literal["int8", "fp16"]
Precision = Literal["auto", "fp32", ReducedPrecision]
PRECISION_HELP = "auto selects int8 on a CPU and fp16 on a GPU, if it passed the precision check"
MAX_BATCH_ERROR = 1e-3
"""The limit on the change in a risk that the other journeys of its batch cause."""
_STARTUP_CHECK_SAMPLE_COUNT = 300


class LoadedEngine(NamedTuple):
    engine: Engine
    provider: str
    precision: str


def remove_inaccurate_graphs(
    directory: Path,
    artifact: Artifact,
    journeys: Iterable[Journey],
    calibration: Mapping[str, Calibration] | None = None,
) -> None:
    """Delete the graphs in `directory` that fail the precision check, and write the reports.

    `directory` is a bundle that is being written from `artifact`.
    """

    def load_cpu_engine(precision: str) -> Engine:
        return _load_cpu_engine(directory, precision, artifact.knowledge)

    precisions = [
        precision
        for precision in get_args(ReducedPrecision)
        if (directory / get_graph_filename(precision)).exists()
    ]
    if not precisions:
        return
    check = PrecisionCheck(artifact, load_cpu_engine("fp32"), journeys, calibration)
    reports = {
        precision: check.compare_to_fp32(load_cpu_engine(precision)) for precision in precisions
    }
    for precision, report in reports.items():
        if report.passed:
            log_info(f"{precision} passed the precision check: {report}")
        else:
            (directory / get_graph_filename(precision)).unlink()
            log_info(f"{precision} failed the precision check, so fp32 is kept: {report}")
    write_files(directory, {PRECISION_REPORTS_FILE: reports})


def is_int8_default(bundle: Bundle) -> bool:
    """Return whether int8 passed its check on patients like those that the model is for.

    Generated patients lack the correlations of real records, so they vouch only for a demo.
    """
    if not bundle.has_graph("int8"):
        return False
    reports = orjson.loads((bundle.directory / PRECISION_REPORTS_FILE).read_bytes())
    report = PrecisionReport.model_validate(reports["int8"])
    return bundle.card.demo or report.cohort_description == VALIDATION_COHORT


def load_engine(
    bundle: Bundle,
    device: Device = "auto",
    precision: Precision = "auto",
    batch_positions: int | None = None,
    gpu_index: int = 0,
) -> LoadedEngine:
    """Return a packed engine on a GPU or if `batch_positions` is set, else a sequential one."""
    if precision != "auto" and not bundle.has_graph(precision):
        raise InputError(
            f"{bundle.directory} has no {precision} graph: it failed the precision check, or the "
            "bundle predates release 0.3 and must be exported again"
        )
    if device == "auto" and precision == "int8":
        device = "cpu"
    device = select_device(device, gpu_index)
    if device == "cpu" and not batch_positions:
        if precision == "auto":
            precision = "int8" if is_int8_default(bundle) else "fp32"
        engine = _load_cpu_engine(bundle.directory, precision, bundle.knowledge)
        return LoadedEngine(engine, CPU_PROVIDER, precision)
    if precision == "int8":
        raise InputError("int8 runs only on a CPU without batching; omit --precision")

    # The check at export covers neither the packed graph nor a GPU's kernels.
    fp32_engine = _load_cpu_engine(bundle.directory, "fp32", bundle.knowledge)
    check = PrecisionCheck(bundle, fp32_engine, sample_count=_STARTUP_CHECK_SAMPLE_COUNT)

    def load_checked_engine(packed_precision: Literal["fp32", "fp16"]) -> LoadedEngine:
        engine = create_packed_engine(
            bundle, packed_precision, device, gpu_index, batch_positions or BATCH_POSITIONS
        )
        if not (report := check.compare_to_fp32(engine)).passed:
            raise InputError(
                f"{packed_precision} failed the precision check on this device: {report}"
            )
        if packed_precision == "fp16":
            _check_batch_error(bundle, engine)
        provider = CUDA_PROVIDER if device == "cuda" else CPU_PROVIDER
        return LoadedEngine(engine, provider, packed_precision)

    if precision != "auto":
        return load_checked_engine(precision)
    if device == "cuda" and bundle.has_graph("fp16"):
        try:
            return load_checked_engine("fp16")
        except InputError as error:
            logging.getLogger("behrt").warning("Using fp32, because %s", error)
    return load_checked_engine("fp32")


def _load_cpu_engine(directory: Path, precision: str, knowledge: KnowledgeTable) -> Engine:
    session = OnnxSession(directory / get_graph_filename(precision), "cpu")
    return make_sequential_engine(session.run_inference, knowledge)


def _check_batch_error(bundle: Bundle, engine: Engine) -> None:
    """Raise `InputError` if batching changes a risk by more than `MAX_BATCH_ERROR`."""

    def run_unbatched(journeys: Sequence[EncodedJourney]) -> list[NDArray[np.float32]]:
        return [engine([journey])[0] for journey in journeys]

    check = PrecisionCheck(bundle, run_unbatched, sample_count=_STARTUP_CHECK_SAMPLE_COUNT)
    error = check.compare_to_fp32(engine).p999_error
    if error is None or error > MAX_BATCH_ERROR:
        raise InputError(
            f"batching changes fp16 risks by {error} on this device (limit {MAX_BATCH_ERROR})"
        )
