"""Renames the weights of a vision transformer from the Transformers library's names to timm's."""

import re

import torch

_RENAMED = {
    r"^(vit|dinov2)\.": "",
    r"^embeddings\.cls_token": "cls_token",
    r"^embeddings\.position_embeddings": "pos_embed",
    r"^embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"^layernorm\.": "norm.",
    r"^encoder\.layer\.": "blocks.",
    r"layernorm_before": "norm1",
    r"layernorm_after": "norm2",
    r"attention\.output\.dense": "attn.proj",
    r"intermediate\.dense": "mlp.fc1",
    r"output\.dense": "mlp.fc2",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
    r"^classifier\.": "head.",
}
_PRETRAINING_ONLY = ("embeddings.mask_token", "pooler.", "decoder.")


def is_transformers_checkpoint(names: list[str]) -> bool:
    """Whether these are the weight names of a ViT or DINOv2 model of the Transformers library."""
    return any(name.endswith("embeddings.patch_embeddings.projection.weight") for name in names)


def with_timm_names(weights: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """The weights as timm holds them, with each block's query, key and value in one tensor."""
    renamed = {}
    for name, tensor in weights.items():
        for pattern, replacement in _RENAMED.items():
            name = re.sub(pattern, replacement, name)
        if not name.startswith(_PRETRAINING_ONLY):
            renamed[name] = tensor
    for query in [name for name in renamed if ".attention.attention.query." in name]:
        parts = [renamed.pop(query.replace("query", part)) for part in ("query", "key", "value")]
        renamed[query.replace("attention.attention.query", "attn.qkv")] = torch.cat(parts)
    return renamed
