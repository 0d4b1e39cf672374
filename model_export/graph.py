"""The fp32 and fp16 ONNX graphs, with attention as ONNX Runtime's fused operator."""

import copy
import logging
import warnings
from pathlib import Path
from typing import Any

import onnx
import torch
from onnxruntime.transformers.float16 import convert_float_to_float16
from torch import Tensor, nn

from behrt.artifacts.stored_names import ONNX_DIMENSION_NAMES
from behrt.modeling.encoder import Behrt, TransformerBlock
from behrt.tokenization.encoded import ModelInputs

_PER_POSITION_INPUTS = ("codes", "knowledge")


class _ExportableEncoder(nn.Module):
    """A copy of the encoder with its constants folded, which takes its inputs as a list."""

    def __init__(self, model: Behrt, input_names: list[str]) -> None:
        super().__init__()
        self.model = copy.deepcopy(model).fold_hierarchy()
        self.input_names = input_names
        for module in self.model.modules():
            if isinstance(module, TransformerBlock):
                _fold_attention_biases(module)

    def forward(self, inputs: list[Tensor]) -> Tensor:
        logits: Tensor = self.model(**dict(zip(self.input_names, inputs, strict=True)))
        return logits


def write_graph(model: Behrt, example: ModelInputs, path: Path) -> None:
    """Trace `model` on `example`, and write an fp32 graph with dynamic input shapes."""
    batch, positions, features = (
        torch.export.Dim(ONNX_DIMENSION_NAMES[name]) for name in ("batch", "positions", "features")
    )
    dynamic_shapes = [
        {0: batch, 1: positions if name in _PER_POSITION_INPUTS else features} for name in example
    ]
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _ExportableEncoder(model, [*example]).eval(),
            ([torch.from_numpy(array) for array in example.values()],),
            input_names=[*example],
            output_names=["logits"],
            dynamic_shapes=(dynamic_shapes,),
            opset_version=20,
            verbose=False,
        )
    assert program
    onnx_model = program.model_proto
    _clear_metadata(onnx_model)
    onnx.save(onnx_model, path)


def write_fp16_graph(fp32_path: Path, output_path: Path) -> None:
    """Write the graph for GPUs. Its float inputs and its output remain fp32."""
    with warnings.catch_warnings(action="ignore"):
        fp16_model = convert_float_to_float16(
            onnx.load(fp32_path), keep_io_types=True, disable_shape_infer=True
        )
    onnx.save(fp16_model, output_path)


def _fold_attention_biases(block: TransformerBlock) -> None:
    # Softmax is invariant to the key bias. Attention weights sum to 1, so the value bias is a
    # constant input of the output projection.
    projection = block.attention_output
    projection.bias.data += projection.weight.data @ block.value.bias.data
    block.key.register_parameter("bias", None)
    block.value.register_parameter("bias", None)


def _clear_metadata(onnx_model: onnx.ModelProto) -> None:
    """Remove the exporter's stack traces, which contain local file paths."""
    graph = onnx_model.graph
    messages: list[Any] = [onnx_model, graph, *graph.node, *graph.initializer, *graph.value_info]
    for message in (*messages, *graph.input, *graph.output):
        message.ClearField("metadata_props")
        message.ClearField("doc_string")
