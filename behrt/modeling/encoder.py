"""The encoder: BERT with ExBEHRT's summed embeddings and DK-BEHRT's knowledge bias.

Tensor shapes use these dimensions:

    batch      journeys in the batch
    seq_len    positions in the padded sequence; position 0 is [CLS]
    q_len      query positions: seq_len, or 1 if only [CLS] is computed
    features   weighted embeddings that are added to spans of positions
    dim        `config.width`, which is n_head * head_dim
    rank       `config.knowledge_rank`
    intervals  hazard logits, over all tasks
"""

from typing import Self, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedConfig, PreTrainedModel

from behrt.tokenization.encoded import ModelInputs
from behrt.tokenization.vocabulary import PAD

MAX_LINEAGE_LENGTH = 8
"""A code, up to five parents, its block and its chapter."""
_MASK_VALUE = -1e4  # ONNX Runtime's attention returns NaN for a bias of -inf.


class BehrtConfig(PreTrainedConfig):
    """The field names are the keys of `config.json`."""

    model_type = "behrt"

    vocab_size: int = 0
    layers: int = 6
    width: int = 288
    heads: int = 12
    feed_forward: int = 512
    dropout: float = 0.1
    knowledge_size: int = 0
    """The dimension of the language model's embeddings e; 0 disables the knowledge bias."""
    knowledge_rank: int = 32
    """The dimension of the projection f(e)."""
    hierarchy: bool = False
    intervals: list[int] | None = None
    """The number of hazard intervals of each task."""


def compute_attention(
    query: Tensor, key: Tensor, value: Tensor, attention_bias: Tensor, n_head: int
) -> Tensor:
    """Return softmax(QKᵀ/√d + S)V for each head: equation 1 of the DK-BEHRT paper.

    query, result:  [batch, q_len, dim]
    key, value:     [batch, seq_len, dim]
    attention_bias: [batch, 1, q_len, seq_len]
    """
    if torch.onnx.is_in_onnx_export():
        return torch.onnx.ops.symbolic(
            "com.microsoft::MultiHeadAttention",
            (query, key, value, None, None, attention_bias),
            {"num_heads": n_head},
            dtype=query.dtype,
            shape=query.shape,
            version=1,
        )
    # [batch, length, dim] -> [batch, n_head, length, head_dim]
    q, k, v = (states.unflatten(-1, (n_head, -1)).transpose(1, 2) for states in (query, key, value))
    head_outputs = functional.scaled_dot_product_attention(q, k, v, attention_bias.to(q.dtype))
    return head_outputs.transpose(1, 2).flatten(2)


def build_span_mask(first_positions: Tensor, last_positions: Tensor, seq_len: int) -> Tensor:
    """Return whether each position is in each feature's inclusive span.

    The bounds have shape [..., features] and the result [..., seq_len, features].
    """
    device, dtype = first_positions.device, first_positions.dtype
    positions = torch.arange(seq_len, device=device, dtype=dtype)[:, None]
    is_started = first_positions.unsqueeze(-2) <= positions
    return is_started & (positions <= last_positions.unsqueeze(-2))


class TransformerBlock(nn.Module):
    """Self-attention and a feed-forward network, each with a residual and a post-LayerNorm."""

    def __init__(self, config: BehrtConfig) -> None:
        super().__init__()
        dim, self.n_head = config.width, config.heads
        self.query = nn.Linear(dim, dim)
        self.key = nn.Linear(dim, dim)
        self.value = nn.Linear(dim, dim)
        self.attention_output = nn.Linear(dim, dim)
        self.up_projection = nn.Linear(dim, config.feed_forward)
        self.down_projection = nn.Linear(config.feed_forward, dim)
        self.attention_norm = nn.LayerNorm(dim)
        self.output_norm = nn.LayerNorm(dim)
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, hidden_states: Tensor, attention_bias: Tensor, first_only: bool) -> Tensor:
        """Map [batch, seq_len, dim] to [batch, q_len, dim], where q_len is 1 if `first_only`.

        `attention_bias` has shape [batch, 1, seq_len, seq_len].
        """
        query_states = hidden_states
        if first_only:
            query_states, attention_bias = hidden_states[:, :1], attention_bias[:, :, :1]
        q, k, v = self.query(query_states), self.key(hidden_states), self.value(hidden_states)
        attended = self.attention_output(compute_attention(q, k, v, attention_bias, self.n_head))
        residual = self.attention_norm(query_states + self.dropout(attended))
        feed_forward_output = self.down_projection(functional.gelu(self.up_projection(residual)))
        output: Tensor = self.output_norm(residual + self.dropout(feed_forward_output))
        return output


class Behrt(PreTrainedModel):
    config: BehrtConfig
    lineage: Tensor | None
    """[vocab_size, MAX_LINEAGE_LENGTH]: each token's id and its ancestors' ids, padded."""

    def __init__(self, config: BehrtConfig) -> None:
        super().__init__(config)
        dim, rank, interval_counts = config.width, config.knowledge_rank, config.intervals or []
        self.token_embeddings = nn.Embedding(config.vocab_size, dim, padding_idx=PAD)
        lineage = torch.zeros(config.vocab_size, MAX_LINEAGE_LENGTH, dtype=torch.long)
        self.register_buffer("lineage", lineage if config.hierarchy else None)
        if config.knowledge_size:
            self.knowledge_projection = nn.Linear(config.knowledge_size, rank, bias=False)
        self.knowledge_to_hidden = nn.Linear(rank, dim, bias=False) if config.hierarchy else None
        self.input_norm = nn.LayerNorm(dim)
        self.dropout = nn.Dropout(config.dropout)
        self.layers = nn.ModuleList(TransformerBlock(config) for _ in range(config.layers))
        self.pooler = nn.Linear(dim, dim)
        if interval_counts:
            # A task's intervals share most risk factors, so each learns an offset from its task.
            self.task_head = nn.Linear(dim, len(interval_counts), bias=False)
            self.interval_head = nn.Linear(dim, sum(interval_counts))
        self.post_init()  # type: ignore[no-untyped-call]

    def fold_hierarchy(self) -> Self:
        """Add the ancestors' embeddings into the table in place, so inference is one lookup."""
        token_ids = torch.arange(self.config.vocab_size, device=self.device)
        self.token_embeddings.weight.data = self.embed_tokens(token_ids).detach()
        self.lineage = None
        return self

    def embed_tokens(self, token_ids: Tensor) -> Tensor:
        """Map [...] to [..., dim]. With `lineage`, the ancestors' embeddings are added."""
        table = self.token_embeddings.weight
        if self.lineage is None:
            return functional.embedding(token_ids, table)
        unique_ids, inverse_indices = token_ids.unique(return_inverse=True)
        unique_embeddings = functional.embedding_bag(
            self.lineage[unique_ids], table, mode="sum", padding_idx=PAD
        )
        return functional.embedding(inverse_indices, unique_embeddings)

    def encode(
        self,
        codes: Tensor,
        terms: Tensor,
        weight: Tensor,
        first: Tensor,
        last: Tensor,
        knowledge: Tensor | None = None,
        first_only: bool = False,
    ) -> Tensor:
        """Return the last layer's hidden states, [batch, q_len, dim]; q_len is 1 if `first_only`.

        The tensors are named as the ONNX graph's inputs, which `build_model_inputs` returns:

        codes:       [batch, seq_len], the token id at each position
        terms:       [batch, features], the token id of each feature
        weight:      [batch, features], the factor on each feature's embedding
        first, last: [batch, features], the inclusive span of positions that it is added to
        knowledge:   [batch, seq_len, rank], f(e) at each position
        """
        span_weights = build_span_mask(first, last, codes.shape[1]) * weight[:, None]
        code_embeddings, feature_embeddings = self.embed_tokens(codes), self.embed_tokens(terms)
        input_embeddings = code_embeddings + span_weights @ feature_embeddings
        attention_mask = (codes == PAD) * _MASK_VALUE
        return self.run_layers(input_embeddings, attention_mask, knowledge, first_only)

    def run_layers(
        self,
        input_embeddings: Tensor,
        attention_mask: Tensor,
        knowledge: Tensor | None,
        first_only: bool,
    ) -> Tensor:
        """Map `input_embeddings`, [batch, seq_len, dim], to [batch, q_len, dim].

        `attention_mask`, [batch, seq_len], is added to the attention scores of each key.
        """
        attention_bias = attention_mask[:, None]
        if knowledge is None:
            attention_bias = attention_bias.expand(-1, input_embeddings.shape[1], -1)
        else:
            attention_bias = attention_bias + knowledge @ knowledge.transpose(1, 2)
            if self.knowledge_to_hidden:
                input_embeddings = input_embeddings + self.knowledge_to_hidden(knowledge)
        hidden_states = self.dropout(self.input_norm(input_embeddings))
        attention_bias = attention_bias[:, None]  # [batch, 1, seq_len, seq_len]
        for layer in self.layers:
            is_last_layer = layer is self.layers[-1]
            hidden_states = layer(hidden_states, attention_bias, first_only and is_last_layer)
        return cast(Tensor, hidden_states)

    def pool_states(self, hidden_states: Tensor) -> Tensor:
        """Map [batch, q_len, dim] to [batch, dim], using the [CLS] position."""
        return torch.tanh(self.pooler(hidden_states[:, 0]))

    def compute_logits(self, pooled_states: Tensor) -> Tensor:
        """Map [batch, dim] to the hazard logits, [batch, intervals]."""
        task_indices = [
            task_index
            for task_index, interval_count in enumerate(self.config.intervals or ())
            for _ in range(interval_count)
        ]
        weight = self.interval_head.weight + self.task_head.weight[task_indices]
        return functional.linear(self.dropout(pooled_states), weight, self.interval_head.bias)

    def forward(self, **inputs: Tensor) -> Tensor:
        """Map the inputs of `encode` to the hazard logits, [batch, intervals]."""
        return self.compute_logits(self.pool_states(self.encode(**inputs, first_only=True)))

    @torch.inference_mode()
    def run_inference(self, batch: ModelInputs) -> NDArray[np.float32]:
        """Run `forward` on NumPy arrays, with the interface of `OnnxSession.run_inference`."""
        inputs = {name: torch.from_numpy(array).to(self.device) for name, array in batch.items()}
        logits: NDArray[np.float32] = self(**inputs).float().cpu().numpy()
        return logits
