"""The drop-in for the authors' LOGNet."""

from collections.abc import Mapping, Sized
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vrkernels.compat.log_units import adopt_release, attention_arrays
from vrkernels.compat.released import ReleasedModule
from vrkernels.ops.arguments import check_int

from ..core.tokens import Tokens
from ..image.inputs import ImageBatch
from ..image.model import ImageModel
from ..layers.habits import Device
from . import settings
from .layouts import same_layout, text_layout

_UNIT = "model.backbone.unit"
# Our name for each of the release's modules.
_OBJECTS = {"object_feat_proj": "appearance", "spatial_feat_proj": "place", "object_spatial_cat": "join"}
_OUTPUT_UNIT = {"question_proj": "question", "classifier": "classifier"}


class LOGNet(ReleasedModule):
    """The Language-binding Object Graph Network of `thaolmk54/LOGNet-VQA`, for questions on images.

    Ours runs on any device, at any width, and on questions in any order.

    Args:
        cfg: as in `vrkernels.compat.LOGUnits`.
        img_size: the width of an object's features.
        max_step: steps of reasoning.
        vocab: the release's `*_token_to_idx` tables, of which only the lengths matter.
        module_dim: the width inside the model.
    """

    def __init__(
        self,
        cfg: Any,
        img_size: int,
        max_step: int,
        vocab: Mapping[str, Sized],
        *,
        module_dim: int = 512,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        words = len(vocab["question_token_to_idx"])
        answers = len(vocab["answer_token_to_idx"])
        schema = settings.schema(words, answers, "open", channels=check_int("img_size", img_size, 1))
        config = settings.lognet_config(
            check_int("module_dim", module_dim, 1), check_int("max_step", max_step, 1)
        )
        self.model = ImageModel(config, schema)
        self.unused, unit_layout = adopt_release(cfg, self.get_submodule(_UNIT), _UNIT)
        self.use_released_layout(
            {
                **same_layout("input_unit", "model.objects", _OBJECTS, self),
                **text_layout("input_unit", "model.text"),
                **same_layout("output_unit", "model", _OUTPUT_UNIT, self),
                **{f"log_units.{key}": part for key, part in unit_layout.items()},
            }
        )
        self.to(device=device, dtype=dtype)

    def forward(
        self,
        question: Tensor,
        question_len: Tensor,
        object_feat: Tensor,
        spatial_feat: Tensor,
        vis: bool = False,
        *,
        object_mask: Tensor | None = None,
    ) -> tuple[Tensor, dict[str, np.ndarray]]:
        """The logits and, with `vis`, the attention of `vrkernels.compat.LOGUnits`."""
        asked = Tokens(question, torch.as_tensor(question_len, device=question.device))
        out = self.model(ImageBatch(asked, object_feat, spatial_feat, object_mask))
        if not vis:
            return out.logits, {}
        steps = out.reasoning
        longest = int(asked.lengths.max())  # the release's LSTM drops the padding beyond it
        heads = steps.word_attention[..., :longest].unflatten(1, (-1, 2))
        return out.logits, attention_arrays(heads, steps.adjacency_factor, steps.binding[..., :longest])
