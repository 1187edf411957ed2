"""Finds the regions of the image or scene that a query names."""

import re
from pathlib import Path
from typing import NamedTuple

from ...core.answers import Query
from ...core.errors import InputError
from ...core.family import Trained
from ...data.folders import BUILT_IN, TABLE
from ...data.graph import shapes
from ...data.graph.graphs import Scene
from ...data.graph.scene_files import find_image, read_scene
from ...data.image import table
from ...data.image.region_files import open_region_files
from ...data.image.regions import Regions, RegionSource, image_id
from ...data.image.scenes import SceneObjects, record_regions, scene_regions
from ...data.io.media import Picture, read_picture
from ...features.folders import kept_extractor
from ...features.recipes import to_recipe
from ...training.text_tasks import require_same_recipe
from .batches import NO_REGIONS


class View(NamedTuple):
    """What a model sees, and what a figure can show of it."""

    regions: Regions
    file: Path | None = None  # the image itself
    scene: Scene | None = None

    def picture(self) -> Picture | None:
        """The image's pixels, if its file is at hand."""
        return read_picture(self.file) if self.file else None


class ImageSource:
    """Gets regions in the way that a model's training did."""

    def __init__(self, trained: Trained) -> None:
        self.trained = trained
        self.saved = trained.saved
        self.dataset = trained.dataset

    def find(self, query: Query) -> View:
        """From a scene, the feature files of `query.features`, or the detector."""
        if self.saved.config.question_only:
            return View(NO_REGIONS)
        if self.saved.from_scenes:
            return self._scene(query)
        if query.image is None:
            raise InputError("this model needs an --image")
        file = query.image if query.image.is_file() else None
        if query.features and (self.saved.recipe is None or file is None):
            return View(self._stored(query.features, query.image), file)
        return View(self._detected(query.image), file)

    def require_own_features(self, regions: RegionSource) -> None:
        """Refuses regions that were made in another way than those that the model was trained on."""
        saved = self.saved
        trained_on = saved.layout or ("scenes" if saved.from_scenes else "")
        if regions.layout != trained_on and (trained_on or isinstance(regions, SceneObjects)):
            raise InputError(
                f"{regions.name} differs from the model's training data: its regions are "
                f"{regions.layout}, and the model's were {trained_on or 'features from a file'}"
            )
        require_same_recipe(saved.recipe, regions.recipe, regions.name)

    def _detected(self, image: Path) -> Regions:
        """With the detector that made the model's training features."""
        if self.saved.recipe is None:
            raise InputError(
                "the model's features did not come from `vrzoo extract`, so it cannot read a raw image; "
                "give the folder of its feature files as --data, and the image's id there as --image"
            )
        found = kept_extractor(self.trained, to_recipe("image", self.saved.recipe, "the model's recipe"))(
            image
        )
        return Regions(found["features"], found["boxes"], len(found["boxes"]))

    def _scene(self, query: Query) -> View:
        if query.scene is None:
            if query.image or self.dataset != BUILT_IN["image"]:
                raise InputError(
                    "this model reads a scene's objects, and no pixels; it needs a --scene in CLEVR's format"
                )
            scene = next(shapes.generate("val"))[0]
            return View(scene_regions(scene), None, scene)
        chosen = read_scene(self.dataset, query.scene, query.index)
        if chosen.record and self.dataset != BUILT_IN["image"]:
            regions = record_regions(chosen.record, chosen.scene.name)
        else:
            regions = scene_regions(chosen.scene)
        beside = find_image(query.scene, chosen.image_name) if isinstance(query.scene, Path) else None
        return View(regions, query.image or beside, chosen.scene)

    def _stored(self, folder: Path, image: Path) -> Regions:
        if self.dataset == TABLE:
            found = table.find_stored(folder, image, are_brought=self.saved.recipe is None)
        else:
            found = self._in_benchmark(folder, image.stem)
        if found is None:
            raise InputError(
                f"the region features in {folder} have no image {image}; give its id in those files"
            )
        source, name = found
        self.require_own_features(source)
        return source(name)

    def _in_benchmark(self, folder: Path, name: str) -> tuple[RegionSource, str] | None:
        """A file's name may tell its split, as in CLEVR_train_000007. A bare id is looked for in val."""
        named = re.search(r"_(train|val|test)", name)
        split = named[1] if named else "val"
        source = open_region_files(folder, split, ids_restart=self.dataset == "clevr")
        if source is None:
            raise InputError(f"{folder} has no region features, in which to find the image {name}")
        # Only a benchmark's own file names end in an id: holiday_7.jpg is not its image 7.
        spellings = (name, image_id(name)) if named or name.isdecimal() else (name,)
        return next(((source, spelling) for spelling in spellings if spelling in source.places), None)
