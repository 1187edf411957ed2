"""Regions of an image from a pretrained detector or a grid, and OWL-ViT's grounding of phrases."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image
from torch import Tensor

from ..core.errors import InputError, UnreadableMedia
from ..data.image.regions import overlaps
from ..data.io.media import read_image
from .backbone import Backbone
from .pretrained import from_pretrained, refuse_kinds
from .recipes import BACKBONE, GROUNDER, ImageRecipe
from .store import Arrays

_ANYTHING = ["an object", "a person", "an animal", "a vehicle", "a building", "a plant", "food", "furniture"]
_UNSUPPORTED = {"owlv2": f"OWLv2's boxes refer to a padded square; name an OWL-ViT, such as {GROUNDER}"}
_SAME_REGION = 0.7  # the intersection over union above which two boxes are one


def _corners(boxes: Tensor) -> np.ndarray:
    """A detector gives each box as its centre and its size."""
    centre, size = boxes.float().chunk(2, -1)
    return torch.cat([centre - size / 2, centre + size / 2], -1).clamp(0, 1).cpu().numpy()


def distinct_regions(boxes: np.ndarray, ranked: np.ndarray, count: int) -> list[int]:
    """Greedy non-maximum suppression. If too few are distinct, the best of the others fill the count."""
    kept: list[int] = []
    repeats: list[int] = []
    for region in ranked.tolist():
        if len(kept) == count:
            break
        is_repeat = bool(kept) and overlaps(boxes[[region]], boxes[kept]).max() > _SAME_REGION
        (repeats if is_repeat else kept).append(region)
    return (kept + repeats)[:count]


class _Detector:
    """OWL-ViT, asked for things in general, or a detector of DETR's kind. A region's features are
    the state from which its box was predicted."""

    def __init__(self, recipe: ImageRecipe, device: torch.device) -> None:
        self.recipe = recipe
        self.device = device
        refuse_kinds(recipe.detector, "detector", _UNSUPPORTED)
        self.processor = from_pretrained(transformers.AutoProcessor, recipe.detector)
        self.prompted = hasattr(self.processor, "tokenizer")  # whether it is told what to look for
        kind = "AutoModelForZeroShotObjectDetection" if self.prompted else "AutoModelForObjectDetection"
        self.model = from_pretrained(getattr(transformers, kind), recipe.detector).float().to(device).eval()
        if self.prompted and (kind := self.model.config.model_type) != "owlvit":
            raise InputError(
                f"the detector {recipe.detector} is not supported: it is a {kind}, and no OWL-ViT"
            )

    @torch.no_grad()
    def __call__(self, image: Image.Image) -> Arrays:
        prompts = {"text": [_ANYTHING]} if self.prompted else {}
        inputs = self.processor(images=image, return_tensors="pt", **prompts)
        out = self.model(**inputs.to(self.device))
        scores = out.logits[0].float()
        if self.recipe.regions > len(scores):
            raise InputError(f"{self.recipe.detector} finds {len(scores)} regions at most; lower --regions")
        if not self.prompted and scores.shape[1] > self.model.config.num_labels:
            scores = scores.softmax(-1)[:, :-1]  # the last class is "no object"
        if self.prompted:  # OWL-ViT predicts a box from each patch
            states = out.image_embeds[0].flatten(0, 1)
        else:  # and DETR's kind from each of its last tokens
            states = out.last_hidden_state[0, -len(scores) :]
        boxes = _corners(out.pred_boxes[0])
        ranked = scores.amax(1).argsort(descending=True, stable=True).cpu().numpy()
        count = self.recipe.regions
        best = distinct_regions(boxes, ranked, count) if self.recipe.revision else ranked[:count].tolist()
        return {"features": states[best].float().cpu().numpy(), "boxes": boxes[best]}


class _Grid:
    """The cells of a backbone's feature map as regions, row by row."""

    def __init__(self, recipe: ImageRecipe, device: torch.device) -> None:
        self.side = recipe.grid
        self.backbone = Backbone(recipe.backbone or BACKBONE, recipe.stage, device)
        top, left = np.divmod(np.arange(self.side**2), self.side)
        self.boxes = (np.stack([left, top, left + 1, top + 1], -1) / self.side).astype(np.float32)

    def __call__(self, image: Image.Image) -> Arrays:
        maps = self.backbone(np.asarray(image)[None], self.side)[0]
        return {"features": np.ascontiguousarray(maps.reshape(len(maps), -1).T), "boxes": self.boxes}


class RegionExtractor:
    """Called with an image's path, it gives the `features` and `boxes` of its regions."""

    def __init__(self, recipe: ImageRecipe, device: torch.device) -> None:
        self.device = device
        self.find_regions = _Grid(recipe, device) if recipe.grid else _Detector(recipe, device)

    def __call__(self, path: Path) -> Arrays:
        image = read_image(path)
        try:
            return self.find_regions(image)
        except (InputError, torch.OutOfMemoryError):
            raise
        except (ValueError, RuntimeError) as error:  # a sliver of a picture may be resized to nothing
            raise UnreadableMedia(f"{path}: at {image.width} by {image.height} pixels: {error}") from error


class Grounder:
    """Stands in for the thesis's MAttNet."""

    def __init__(self, name: str, device: torch.device) -> None:
        refuse_kinds(name, "grounder", _UNSUPPORTED)
        self.processor = from_pretrained(transformers.OwlViTProcessor, name)
        self.device = device
        self.model = from_pretrained(transformers.OwlViTForObjectDetection, name).to(device).eval()

    @torch.no_grad()
    def __call__(self, image: Image.Image, phrases: Sequence[str], regions: np.ndarray) -> np.ndarray:
        """`[phrases, regions]`: the best detection of a phrase, discounted by its overlap with a region."""
        inputs = self.processor(text=[list(phrases)], images=image, truncation=True, return_tensors="pt")
        out = self.model(**inputs.to(self.device))
        chances = out.logits[0].sigmoid().T.cpu().numpy()
        shared = overlaps(_corners(out.pred_boxes[0]), regions)
        return np.stack([(own[:, None] * shared).max(0) for own in chances])
