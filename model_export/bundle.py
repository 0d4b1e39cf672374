"""A bundle holds a checkpoint's files, except the language model's vectors, and ONNX graphs."""

from collections.abc import Iterator
from pathlib import Path

from behrt.artifacts.artifact import (
    FP32_GRAPH_FILE,
    VECTORS_FILE,
    Bundle,
    Checkpoint,
    check_output_directory,
    get_graph_filename,
    write_artifact,
    write_files,
)
from behrt.artifacts.encoder_weights import load_encoder
from behrt.errors import InputError
from behrt.inference.precisions import is_int8_default, remove_inaccurate_graphs
from behrt.inference.sample_timelines import generate_sample_timelines
from behrt.inference.session import OnnxSession
from behrt.sources.source import Source
from behrt.system.console import log_info
from behrt.tokenization.encoded import ModelInputs, build_model_inputs, pad_journeys
from model_export.graph import write_fp16_graph, write_graph
from model_export.int8 import write_int8_graph
from model_export.parity import (
    LOGIT_TOLERANCE,
    encode_validation_patients,
    generate_probe_inputs,
    measure_max_logit_error,
)

_QUANTIZATION_SAMPLE_COUNT = 300


def export_bundle(
    checkpoint_directory: Path,
    output_directory: Path,
    source: Source | None = None,
    overwrite: bool = False,
) -> float:
    """Write a bundle, and return the maximum error of its fp32 logits against the checkpoint's."""
    check_output_directory(output_directory, "bundle", overwrite)
    checkpoint = Checkpoint(checkpoint_directory)
    if not checkpoint.tasks:
        raise InputError(
            f"{checkpoint_directory} is only pretrained; run python -m training.finetune --from it"
        )
    model, journeys = load_encoder(checkpoint), list(generate_probe_inputs(checkpoint))
    example = build_model_inputs(*pad_journeys(journeys[2:6]), checkpoint.knowledge)
    if source:
        journeys += encode_validation_patients(checkpoint, source)

    with write_artifact(output_directory, "bundle", overwrite) as temporary_directory:
        filenames = (name for name in checkpoint.files if name != VECTORS_FILE)
        write_files(temporary_directory, {name: checkpoint_directory / name for name in filenames})
        fp32_path = temporary_directory / FP32_GRAPH_FILE
        write_graph(model, example, fp32_path)
        max_error = measure_max_logit_error(
            checkpoint, model.run_inference, OnnxSession(fp32_path, "cpu").run_inference, journeys
        )
        if not max_error <= LOGIT_TOLERANCE:  # Also rejects NaN.
            raise InputError(
                f"the graph's logits differ from those of {checkpoint_directory} by "
                f"{max_error:.2g}, above the tolerance of {LOGIT_TOLERANCE:g}, "
                "so no bundle was written"
            )
        write_int8_graph(
            fp32_path,
            temporary_directory / get_graph_filename("int8"),
            model.config.width,
            _generate_quantization_inputs(checkpoint),
        )
        write_fp16_graph(fp32_path, temporary_directory / get_graph_filename("fp16"))
        remove_inaccurate_graphs(temporary_directory, checkpoint, source or ())
    bundle = Bundle(output_directory)
    if bundle.has_graph("int8") and not is_int8_default(bundle):
        cause = "--data has too few validation patients" if source else "--data is not set"
        log_info(
            f"int8 is kept but is not the default: {cause}, so it was checked only on generated "
            "patients. A CPU will serve fp32. To make int8 the default, export with --data set "
            "to the training source."
        )
    return max_error


def _generate_quantization_inputs(checkpoint: Checkpoint) -> Iterator[ModelInputs]:
    # The precision check samples with seed=0, and must not run on the inputs that fit the weights.
    for timeline in generate_sample_timelines(checkpoint, _QUANTIZATION_SAMPLE_COUNT, seed=1):
        journey = checkpoint.tokenizer.encode(timeline)
        yield build_model_inputs(*pad_journeys([journey]), checkpoint.knowledge)
