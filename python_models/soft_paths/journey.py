"""What each form of the model hands to the heads, and shows to the user."""

from typing import NamedTuple

from torch import Tensor

STAY = "<stay>"  # the move of a path that has ended


class Journey(NamedTuple):
    """How the model came to its answer."""

    paths: Tensor  # [B, paths, T, N]; with softmax destinations, a last node stands for "nothing"
    slots: Tensor | None  # [B, S, paths, T + 1]: the step that each word directs
    gates: dict[str, Tensor]  # each [B, choices], named in `Heads.gates`
    moves: Tensor | None = None  # [B, paths, T - 1, kinds]: the kinds of edge that each step follows
    operations: Tensor | None = None  # [B, S, 8]: what each step does, where each word is one
    order: Tensor | None = None  # [B, S]: the word that each such step reads
    sizes: Tensor | None = None  # [B, T]: how many nodes fit each place of a lone path, and -1 past its end


class Endings(NamedTuple):
    """The sets that an answer may be about. A comparison is between the first and the last."""

    sets: Tensor  # [B, K, N]
    weights: Tensor  # [B, K]
    sureness: Tensor | None = None  # [B]: the chance of the definite choices that gave these sets


class Travel(NamedTuple):
    journey: Journey  # without its gates, which the heads add
    question: Tensor  # [B, 2 * guide_dim]
    penalty: Tensor  # the cross-entropy to uniform of the words' choices
    directions: Tensor | None = None  # [B, paths, T, direction_dim]
    gate_logits: dict[str, Tensor] | None = None  # where the guide sets the heads' gates itself
    effort: Tensor | None = None  # see `Output`
    endings: Endings | None = None
    singled_out: Tensor | None = None  # [B, sets, N]: what the learned head reads, if not the paths' ends
