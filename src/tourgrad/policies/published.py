"""The weights that Kool et al. published for the Attention Model, under our names."""

from typing import Any

import torch
from torch import Tensor

from tourgrad.policies.attention_model import AttentionModel

_RENAMED = {
    "W_placeholder": "opener.placeholder",
    "init_embed.weight": "embed.weight",
    "init_embed.bias": "embed.bias",
    "project_node_embeddings.weight": "city_keys.weight",
    "project_fixed_context.weight": "graph_query.weight",
    "project_step_context.weight": "step_query.weight",
    "project_out.weight": "glimpse_out.weight",
}
_RENAMED_IN_LAYER = {
    "1.normalizer": "norms.0",
    "2.module.0": "feed_forward.0",
    "2.module.2": "feed_forward.2",
    "3.normalizer": "norms.1",
}


def from_published(saved: Any) -> AttentionModel:
    """Build the network from the contents of a file of `attention-learn-to-route`."""
    try:
        return _convert(dict(saved.get("model", saved)))
    except (AttributeError, KeyError, RuntimeError, TypeError) as error:
        raise ValueError("the file holds no Attention Model weights for the TSP") from error


def _convert(theirs: dict[str, Tensor]) -> AttentionModel:
    heads, width, _ = theirs["embedder.layers.0.0.module.W_query"].shape
    layers = sum(name.endswith("W_query") for name in theirs)
    hidden = len(theirs["embedder.layers.0.2.module.0.bias"])
    ours = {new: theirs.pop(old) for old, new in _RENAMED.items()}
    for layer in range(layers):
        old, new = f"embedder.layers.{layer}", f"encoder.{layer}"
        qkv = torch.cat(
            [theirs.pop(f"{old}.0.module.W_{part}") for part in ("query", "key", "val")]
        )
        ours[f"{new}.attention.qkv.weight"] = qkv.mT.flatten(0, 1)
        ours[f"{new}.attention.out.weight"] = theirs.pop(f"{old}.0.module.W_out").flatten(0, 1).T
    for name, tensor in theirs.items():
        layer_name, _, rest = name.removeprefix("embedder.layers.").partition(".")
        module, _, leaf = rest.rpartition(".")
        ours[f"encoder.{layer_name}.{_RENAMED_IN_LAYER[module]}.{leaf}"] = tensor
    model = AttentionModel(width, heads, layers, hidden)
    model.load_state_dict(ours)
    return model
