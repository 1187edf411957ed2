"""HDF5 features, npz features and the authors' pickles."""

from pathlib import Path

from ...errors import InputError
from ..image.region_files import NpzFiles
from ..io.hdf5 import Hdf5
from ..io.pickles import read_pickle
from ..io.recipes import read_recipe
from ..preprocessed import QuestionPickle
from .reports import Report, counted

_FEATURES = {
    "resnet_features": "video-appearance-features",
    "resnext_features": "video-motion-features",
    "obj_features": "lognet-region-features",
    "features": "region-features",
}


def hdf5(path: Path) -> Report:
    file = Hdf5(path)
    for dataset, name in _FEATURES.items():
        if dataset in file.file and (shape := file.shape(dataset)):
            return {"format": name, "count": shape[0], "shape": list(shape[1:]), "recipe": read_recipe(file)}
    if not (shapes := [file.shape(name) for name in file.file]) or {*map(len, shapes)} != {2}:
        raise InputError(f"{path} has none of the datasets {', '.join(_FEATURES)}, nor one for each video")
    return counted("tvqa-frame-features", shapes, channels=shapes[0][1])


def npz(path: Path) -> Report:
    source = NpzFiles([path], "")
    regions = source(path.name)
    return counted("bottom-up-npz", regions.boxes, channels=regions.features.shape[1])


def pickled(path: Path) -> Report:
    if "questions_len" not in (fields := read_pickle(path)):
        if not all(getattr(vector, "ndim", 0) == 1 for vector in fields.values()):
            raise InputError(f"{path} is a pickle of neither questions nor word vectors")
        return counted("glove-pickle", fields)
    file = QuestionPickle(path)
    name, medium = ("hcrn", "video") if file.has("video_ids") else ("lognet", "image")
    more = {f"{medium}s": len(set(map(str, file.column(f"{medium}_ids")))), "has_glove": file.has("glove")}
    return counted(f"{name}-questions", file.column("answers"), **more)
