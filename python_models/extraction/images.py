"""Regions of an image from a pretrained detector, and OWL-ViT's grounding of phrases."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np
import torch
import transformers
from PIL import Image
from torch import Tensor

from ..data.image.regions import overlaps
from ..data.io.media import read_image
from ..errors import InputError
from ..pretrained_models import from_pretrained
from ..training.settings import Count
from .store import Arrays

GROUNDER = "google/owlvit-base-patch32"
_ANYTHING = ["an object", "a person", "an animal", "a vehicle", "a building", "a plant", "food", "furniture"]


class ImageRecipe(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    detector: str = GROUNDER
    regions: Count = 36


def _corners(boxes: Tensor) -> np.ndarray:
    centre, size = boxes.float().chunk(2, -1)
    return torch.cat([centre - size / 2, centre + size / 2], -1).clamp(0, 1).cpu().numpy()


class RegionExtractor:
    """OWL-ViT, asked for things in general, or a detector of DETR's kind. A region's features are
    the state from which its box was predicted."""

    def __init__(self, recipe: ImageRecipe, device: torch.device) -> None:
        self.recipe, self.device = recipe, device
        self.processor = from_pretrained(transformers.AutoProcessor, recipe.detector)
        self.prompted = hasattr(self.processor, "tokenizer")
        kind = "AutoModelForZeroShotObjectDetection" if self.prompted else "AutoModelForObjectDetection"
        self.detector = from_pretrained(getattr(transformers, kind), recipe.detector).to(device).eval()

    @torch.no_grad()
    def __call__(self, path: Path) -> Arrays:
        prompts = {"text": [_ANYTHING]} if self.prompted else {}
        inputs = self.processor(images=read_image(path), return_tensors="pt", **prompts)
        out = self.detector(**inputs.to(self.device))
        scores = out.logits[0].float()
        if self.recipe.regions > len(scores):
            raise InputError(f"{self.recipe.detector} finds {len(scores)} regions at most; lower --regions")
        if not self.prompted and scores.shape[1] > self.detector.config.num_labels:
            scores = scores.softmax(-1)[:, :-1]  # the last class is "no object"
        states = (
            out.image_embeds[0].flatten(0, 1) if self.prompted else out.last_hidden_state[0, -len(scores) :]
        )
        best = scores.amax(1).topk(self.recipe.regions).indices
        return {"features": states[best].float().cpu().numpy(), "boxes": _corners(out.pred_boxes[0, best])}


class Grounder:
    """Stands in for the thesis's MAttNet."""

    def __init__(self, name: str, device: torch.device) -> None:
        self.processor, self.device = from_pretrained(transformers.OwlViTProcessor, name), device
        self.model = from_pretrained(transformers.OwlViTForObjectDetection, name).to(device).eval()

    @torch.no_grad()
    def __call__(self, image: Image.Image, phrases: Sequence[str], regions: np.ndarray) -> np.ndarray:
        """`[phrases, regions]`: the best detection of a phrase, discounted by its overlap with a region."""
        inputs = self.processor(text=[list(phrases)], images=image, truncation=True, return_tensors="pt")
        out = self.model(**inputs.to(self.device))
        chances, shared = (
            out.logits[0].sigmoid().T.cpu().numpy(),
            overlaps(_corners(out.pred_boxes[0]), regions),
        )
        return np.stack([(own[:, None] * shared).max(0) for own in chances])
