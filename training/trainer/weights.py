"""Initializing an encoder's weights, and finalizing them after training."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from behrt.artifacts.artifact import Artifact, Checkpoint
from behrt.artifacts.encoder_weights import load_encoder
from behrt.modeling.encoder import MAX_LINEAGE_LENGTH, Behrt, BehrtConfig
from behrt.modeling.hazards import FloatArray, HazardLayout
from behrt.tasks.definitions import Tasks
from behrt.tokenization.presets import ModelSize
from behrt.tokenization.tokenizer import Tokenizer
from behrt.tokenization.vocabulary import CONTEXT_TOKENS, KNOTS
from training.data.knowledge import KnowledgeVectors
from training.recipes import TrainingRecipe


def create_model(
    tokenizer: Tokenizer,
    recipe: TrainingRecipe,
    size: ModelSize,
    vectors: KnowledgeVectors | None,
    tasks: Tasks,
    learns_projection: bool = True,
) -> Behrt:
    settings: dict[str, Any] = size.model_dump() | {
        "vocab_size": len(tokenizer.vocabulary.tokens),
        "knowledge_size": 0 if vectors is None else vectors.shape[1],
        "hierarchy": tokenizer.architecture.hierarchy,
        "intervals": [len(task.edges) for task in tasks.values()],
    }
    if not learns_projection:
        settings["knowledge_rank"] = settings["knowledge_size"]
    model = Behrt(BehrtConfig(**settings))
    if recipe.scales_initialization_by_width:
        # BERT's 0.02 suits a width of 768. In a narrow encoder it makes layer outputs negligible.
        for weight in list_hidden_matrices(model):
            nn.init.normal_(weight, std=0.64 * size.width**-0.5)
    if vectors is not None and learns_projection:
        # f(e)·f(e') then starts near the cosine of e and e', so the bias acts from the first step.
        nn.init.normal_(model.knowledge_projection.weight, std=model.config.knowledge_rank**-0.5)
    elif vectors is not None:
        nn.init.eye_(model.knowledge_projection.weight.requires_grad_(False))
    if model.lineage is not None:
        model.lineage.copy_(torch.from_numpy(_build_lineage_table(tokenizer)))
    return model


def list_hidden_matrices(model: Behrt) -> list[nn.Parameter]:
    """Return the weight matrices of the transformer blocks and the pooler."""
    parameters = (*model.layers.parameters(), *model.pooler.parameters())
    return [parameter for parameter in parameters if parameter.ndim == 2]


def has_learned_projection(artifact: Artifact) -> bool:
    return BehrtConfig(**artifact.config).knowledge_rank == BehrtConfig().knowledge_rank


def disable_dropout(model: Behrt) -> None:
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0


@torch.no_grad()
def initialize_base_rates(model: Behrt, exposure: NDArray[np.float32]) -> None:
    """Set each interval's bias to its log event rate. `exposure` is [examples, 2, intervals]."""
    survived_exposure, event_exposure = exposure.transpose(1, 0, 2)
    event_counts = (event_exposure > 0).sum(axis=0)
    rates = (event_counts + 0.5) / (survived_exposure.sum(axis=0) + 0.5)
    model.interval_head.bias.copy_(torch.tensor(np.log(rates)))
    model.interval_head.weight.zero_()


@torch.no_grad()
def copy_base_weights(model: Behrt, tasks: Tasks, base_checkpoint: Checkpoint) -> None:
    """Copy the checkpoint's encoder, and its heads for tasks whose definition is unchanged."""
    base_model, base_tasks = load_encoder(base_checkpoint), base_checkpoint.tasks
    base_heads = (base_model.task_head, base_model.interval_head) if base_tasks else ()
    for name, base_module in base_model.named_children():
        if base_module in base_heads:
            continue
        parameters = model.get_submodule(name).parameters()
        for parameter, base_parameter in zip(parameters, base_module.parameters(), strict=True):
            # The embedding table has additional rows if the vocabulary was extended.
            parameter[: len(base_parameter)] = base_parameter

    slices, base_slices = HazardLayout(tasks).task_slices, HazardLayout(base_tasks).task_slices
    for index, (name, task) in enumerate(tasks.items()):
        base_task, ignored_fields = base_tasks.get(name), {"moments"}
        definition = task.model_dump(exclude=ignored_fields)
        if not base_task or base_task.model_dump(exclude=ignored_fields) != definition:
            continue
        model.task_head.weight[index] = base_model.task_head.weight[list(base_tasks).index(name)]
        head, base_head = model.interval_head, base_model.interval_head
        head.weight[slices[name]] = base_head.weight[base_slices[name]]
        head.bias[slices[name]] = base_head.bias[base_slices[name]]


@torch.no_grad()
def impute_untrained_embeddings(
    model: Behrt, tokenizer: Tokenizer, token_weights: FloatArray
) -> None:
    """Replace the random embeddings of context tokens that no training example contains.

    A knot takes the nearest trained knot's embedding, and a category its family's weighted mean.
    """
    embeddings = model.token_embeddings.weight
    for family, names in CONTEXT_TOKENS.items():
        tokens = np.array([tokenizer.vocabulary.ids[name] for name in names])
        is_trained = token_weights[tokens] >= 1
        trained_embeddings = embeddings[tokens[is_trained]]
        trained_weights = token_weights[tokens[is_trained]]
        shares = torch.tensor(trained_weights / trained_weights.sum(), dtype=embeddings.dtype)
        for index in np.flatnonzero(~is_trained):
            if family in KNOTS and is_trained.any():
                nearest_index = np.abs(np.flatnonzero(is_trained) - index).argmin()
                embeddings[tokens[index]] = trained_embeddings[nearest_index]
            else:
                embeddings[tokens[index]] = shares @ trained_embeddings


@torch.no_grad()
def project_knowledge_vectors(model: Behrt, vectors: KnowledgeVectors) -> KnowledgeVectors:
    """Return f(e) for every row e of `vectors`."""
    projected = model.knowledge_projection(torch.from_numpy(vectors).float())
    return np.asarray(projected.half().numpy())


def _build_lineage_table(tokenizer: Tokenizer) -> NDArray[np.int64]:
    """Return each token's id and its ancestors' ids, zero-padded to `MAX_LINEAGE_LENGTH`."""
    table = np.zeros((len(tokenizer.vocabulary.tokens), MAX_LINEAGE_LENGTH), np.int64)
    table[:, 0] = np.arange(len(table))
    code_ids = tokenizer.code_ids["diagnoses"]
    for key, token in code_ids.items():
        lineage = tokenizer.catalog.get_lineage(key)
        lineage_tokens = [code_ids[ancestor] for ancestor in lineage if ancestor in code_ids]
        table[token, : len(lineage_tokens)] = lineage_tokens[:MAX_LINEAGE_LENGTH]
    return table
