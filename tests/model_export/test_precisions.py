"""The int8 and fp16 graphs, the precision check, and batching."""

import json

import numpy as np
import onnx
import pytest

from app import DEMO_BUNDLE_PATH
from behrt.artifacts.artifact import Bundle, get_graph_filename, write_artifact, write_files
from behrt.errors import InputError
from behrt.inference.engines import make_sequential_engine
from behrt.inference.packed_engine import PackedEngine
from behrt.inference.precision_check import PRECISION_REPORTS_FILE, PrecisionCheck
from behrt.inference.precisions import load_engine
from behrt.inference.sample_timelines import generate_sample_timelines
from behrt.inference.session import OnnxSession
from behrt.modeling.calibration import Calibration
from behrt.modeling.hazards import HazardLayout
from behrt.sources.detection import open_source
from behrt.tokenization.tokenizer import MAX_POSITIONS
from model_export.bundle import export_bundle
from model_export.parity import generate_probe_inputs
from tests.journeys import build_record, make_patient, make_visit


@pytest.fixture(scope="module")
def bundle(trained):
    return trained()[1]


def encode_sample_timelines(bundle, count):
    return [*map(bundle.tokenizer.encode, generate_sample_timelines(bundle, count))]


def make_steep_calibration(bundle, slope):
    """Return a calibration that amplifies each logit's deviation from its mean by `slope`."""
    logits = load_engine(bundle, "cpu").engine(encode_sample_timelines(bundle, 20))
    intercepts = -slope * np.mean(logits, axis=0)
    return {
        task_name: Calibration(slope=slope, intercepts=intercepts[task_slice].tolist())
        for task_name, task_slice in HazardLayout(bundle.tasks).task_slices.items()
    }


def test_export_records_that_int8_passed(bundle):
    report = json.loads((bundle.directory / PRECISION_REPORTS_FILE).read_text())["int8"]
    assert report["passed"]
    assert 0 < report["mean"] < 0.002


@pytest.mark.parametrize(("precision", "expected"), [("auto", "int8"), ("fp32", "fp32")])
def test_cpu_defaults_to_int8_unless_fp32_is_requested(bundle, precision, expected):
    assert load_engine(bundle, "cpu", precision).precision == expected


def test_int8_matches_fp32_at_every_length_and_thread_count(bundle):
    journeys = [*generate_probe_inputs(bundle)]
    int8_logits = load_engine(bundle, "cpu", "int8").engine(journeys)
    fp32_logits = load_engine(bundle, "cpu", "fp32").engine(journeys)
    np.testing.assert_allclose(int8_logits, fp32_logits, atol=0.03)

    session = OnnxSession(bundle.directory / get_graph_filename("int8"), "cpu", threads=4)
    multithreaded_engine = make_sequential_engine(session.run_inference, bundle.knowledge)
    np.testing.assert_allclose(multithreaded_engine(journeys), int8_logits, atol=2e-3)


def test_sum_of_two_int8_products_cannot_overflow_16_bits(bundle):
    initializers = onnx.load(bundle.directory / get_graph_filename("int8")).graph.initializer
    matrices = [
        onnx.numpy_helper.to_array(tensor)
        for tensor in initializers
        if tensor.name.endswith("_quantized")
    ]
    assert len(matrices) >= 6 * bundle.card.size.layers
    assert 2 * 255 * max(np.abs(matrix.astype(int)).max() for matrix in matrices) < 2**15


@pytest.mark.parametrize(
    ("task_name", "rows", "logit_offset", "should_pass"),
    [
        ("mortality", slice(None), 0.001, True),
        ("mortality", slice(None), 0.04, False),
        ("length_of_stay", slice(None), 0.02, False),
        ("length_of_stay", slice(2), 0.2, False),
        ("mortality", slice(1), np.nan, False),
        ("mortality", slice(1), np.inf, False),
    ],
)
def test_precision_check_fails_if_any_task_exceeds_any_limit(
    demo, task_name, rows, logit_offset, should_pass
):
    reference_engine = load_engine(demo.artifact, "cpu").engine

    def run_with_offset(journeys):
        logits = np.array(reference_engine(journeys))
        logits[rows, HazardLayout(demo.tasks).task_slices[task_name]] += logit_offset
        return logits

    check = PrecisionCheck(demo.artifact, reference_engine, sample_count=200)
    assert check.compare_to_fp32(run_with_offset).passed == should_pass


def test_export_removes_and_logs_a_graph_that_fails_the_precision_check(trained, tmp_path, capsys):
    checkpoint, original_bundle = trained()
    contents = {name: checkpoint.directory / name for name in checkpoint.files}
    contents["calibration.json"] = make_steep_calibration(original_bundle, slope=300)
    with write_artifact(tmp_path / "checkpoint", "checkpoint", overwrite=False) as directory:
        write_files(directory, contents)
    export_bundle(tmp_path / "checkpoint", tmp_path / "bundle", open_source("demo:300"))

    stderr = capsys.readouterr().err
    assert "int8 failed the precision check, so fp32 is kept" in stderr
    assert "of validation patients" in stderr
    exported_bundle = Bundle(tmp_path / "bundle")
    assert load_engine(exported_bundle, "cpu").precision == "fp32"
    with pytest.raises(InputError, match="failed the precision check"):
        load_engine(exported_bundle, "cpu", "int8")


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 0.02)])
def test_batched_logits_are_independent_of_the_other_journeys(bundle, precision, tolerance):
    journeys = [*generate_probe_inputs(bundle), *encode_sample_timelines(bundle, 30)]
    engine, _, loaded_precision = load_engine(bundle, "cpu", precision, batch_positions=128)
    assert loaded_precision == precision

    batched_logits = engine(journeys)
    sequential_logits = load_engine(bundle, "cpu", "fp32").engine(journeys)
    np.testing.assert_allclose(batched_logits, sequential_logits, atol=tolerance)
    unbatched_logits = [engine([journey])[0] for journey in journeys]
    np.testing.assert_allclose(batched_logits, unbatched_logits, atol=tolerance / 10)


def test_fp16_is_refused_if_batching_changes_a_risk_by_more_than_the_limit(bundle, monkeypatch):
    run_batch = PackedEngine.run_batch

    def run_biased_batch(engine, batch):
        return run_batch(engine, batch) + (len(batch) == 1) * np.float32(0.05)

    monkeypatch.setattr(PackedEngine, "run_batch", run_biased_batch)
    with pytest.raises(InputError, match="batching changes fp16 risks"):
        load_engine(bundle, "cpu", "fp16", batch_positions=1024)


def test_journey_with_the_maximum_feature_count_is_batched():
    demo_bundle = Bundle(DEMO_BUNDLE_PATH)
    medications = [key.partition(":")[2] for key in demo_bundle.tokenizer.code_ids["medications"]]
    fields = {"medications": medications[:16], "bmi": 31.0, "smoking": "never", "planned": True}
    months = [f"{1950 + index // 6}-0{index % 6 + 1}" for index in range(300)]
    stays = [make_visit(f"{month}-01", f"{month}-05", **fields) for month in months]
    icu_stays = [make_visit(stay["start"], stay["end"], type="icu") for stay in stays]
    record = build_record(make_patient(*stays, *icu_stays, birth_date="1931"))
    journey = demo_bundle.tokenizer.encode(record.full_timeline)
    assert len(journey.positions) == MAX_POSITIONS
    assert len(journey.features) > 6000

    batched_logits, sequential_logits = (
        load_engine(demo_bundle, "cpu", "fp32", batch_positions).engine([journey])
        for batch_positions in (256, None)
    )
    np.testing.assert_allclose(batched_logits, sequential_logits, atol=1e-4)
