"""The releases as configurations of the zoo's models.

They are plain namespaces, as the zoo's own configurations need msgspec and the drop-ins only torch.
"""

from types import SimpleNamespace
from typing import Any

_COMMON = {"form": "released", "text": "lstm", "dropout": 0.15, "question_only": False}


def hcrn_config(dim: int, word_dim: int, subsets: int) -> Any:
    """Stands for a `HcrnConfig`."""
    levels = ("clip", "video")
    return SimpleNamespace(
        **_COMMON,
        dim=dim,
        word_dim=word_dim,
        t=subsets,
        streams=("visual",),
        relations=True,
        levels=2,
        level_names=list(levels),
        sub_videos=4,
        k_max="n-1",
        only_k_max=False,
        sampling="direct",
        motion_at=levels,
        question_at=levels,
        motion_form="additive",
        condition_on_options=False,
        choice_loss="hinge",
    )


def lognet_config(dim: int, steps: int) -> Any:
    """Stands for an `ImageConfig`."""
    return SimpleNamespace(
        **_COMMON,
        backbone="lognet",
        dim=dim,
        word_dim=300,
        hops=steps,
        grid=False,
        boxes=True,
        mask_padding=False,
        batch_norm=True,
        rank=1,
        heads=2,
        layers=8,
        tied_layers=True,
        tied_steps=True,
        graph_memory=True,
        graph_language=True,
        binding=True,
        binding_memory=True,
        gap="none",
        uses_tree=False,
    )


def schema(words: int, answers: int, decoder: str, **shapes: Any) -> Any:
    """Stands for a `VideoSchema` or an `ImageSchema`. A model needs only the number of words and answers."""
    return SimpleNamespace(words=[""] * words, answers=[""] * answers, decoder=decoder, **shapes)
