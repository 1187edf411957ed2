"""HDF5 features, npz features and the authors' pickles."""

from pathlib import Path

from ...core.errors import InputError
from ..image.bottom_up import ArrayFiles
from ..io.hdf5 import Hdf5
from ..io.pickles import read_pickle
from ..io.recipes import read_recipe
from ..preprocessed import QuestionPickle
from .reports import Report, counted

_FEATURES = {
    "resnet_features": "video-appearance-features",
    "resnext_features": "video-motion-features",
    "obj_features": "lognet-region-features",
    "feat": "next-qa-features",
    "features": "region-features",
}


def hdf5(path: Path) -> Report:
    """A feature file, told apart by its datasets' names."""
    file = Hdf5(path)
    for dataset, name in _FEATURES.items():
        if dataset in file and (shape := file.shape(dataset)):
            for row in range(shape[0]):
                file.read(dataset, row)  # which checks it
            return {"format": name, "count": shape[0], "shape": list(shape[1:]), "recipe": read_recipe(file)}
    shapes = [file.shape(name) for name in file.datasets()]
    if {len(shape) for shape in shapes} != {2}:
        raise InputError(f"{path} has none of the datasets {', '.join(_FEATURES)}, nor one for each video")
    return counted("tvqa-frame-features", map(file.read, file.datasets()), channels=shapes[0][1])


def arrays(path: Path) -> Report:
    """One image's bottom-up features, as .npz or .npy."""
    source = ArrayFiles([path], "", path.parent)
    regions = source(path.name)
    name = "bottom-up-npy" if path.suffix.lower() == ".npy" else "bottom-up-npz"
    return counted(name, regions.boxes, channels=regions.features.shape[1])


def pickled(path: Path) -> Report:
    """The authors' preprocessed questions, or their GloVe vectors."""
    if "questions_len" not in (fields := read_pickle(path)):
        if not all(getattr(vector, "ndim", 0) == 1 for vector in fields.values()):
            raise InputError(f"{path} is a pickle of neither questions nor word vectors")
        return counted("glove-pickle", fields)
    file = QuestionPickle(path)
    name, medium = ("hcrn", "video") if file.has("video_ids") else ("lognet", "image")
    distinct_ids = set(map(str, file.column(f"{medium}_ids")))
    more = {f"{medium}s": len(distinct_ids), "has_glove": file.has("glove")}
    return counted(f"{name}-questions", file.column("answers"), **more)
