"""Bottom-up attention features (Anderson et al., CVPR 2018), in the forms in which they circulate."""

import base64
import codecs
import zipfile
import zlib
from pathlib import Path

import numpy as np

from ...core.errors import InputError, warn
from ..graph.graphs import MAX_NODES
from .regions import WHOLE_IMAGE, Regions, RegionSource, by_image_id

ARRAY_FILES = r".+\.npz|(.*_)?n?\d+(\.\w+)?\.npy"
TSV_FILES = r"(?!.*parses).+\.tsv(\.\d+)?"
_MOST_BYTES = 2**28  # of one image's arrays
_KEYS = {
    "features": ("x", "features", "feat"),
    "boxes": ("bbox", "boxes"),
    "width": ("image_w", "width", "img_w"),
    "height": ("image_h", "height", "img_h"),
}


def _check_unpacked_size(archive: np.lib.npyio.NpzFile) -> None:
    if archive.zip and sum(entry.file_size for entry in archive.zip.infolist()) > _MOST_BYTES:
        raise ValueError(f"it unpacks past the limit of {_MOST_BYTES >> 20} MiB")


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    """By the names in `_KEYS`. An .npy file holds the features alone."""
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.lib.npyio.NpzFile):
                _check_unpacked_size(loaded)
            stored = {"features": loaded} if isinstance(loaded, np.ndarray) else loaded
            found = {name: stored[key] for name, keys in _KEYS.items() for key in keys if key in stored}
            channels_come_first = "image_w" in stored  # in MCAN's files, unlike OpenVQA's for GQA
    except (zipfile.BadZipFile, zlib.error, OSError, NotImplementedError, SyntaxError) as error:
        raise ValueError(f"{path.name}: {error}") from error
    if "features" not in found or found["features"].ndim != 2:
        raise ValueError(f"{path.name} has no matrix named {' or '.join(_KEYS['features'])}")
    rows, columns = found["features"].shape
    if "boxes" not in found:
        channels_come_first = rows > MAX_NODES
        if columns <= rows <= MAX_NODES:
            raise InputError(
                f"{path} has the shape [{rows}, {columns}], and either axis could be the regions; save it as "
                "[regions, channels] with fewer regions than channels, or as .npz with its boxes"
            )
    elif rows != columns:
        channels_come_first = columns == len(found["boxes"])
    if channels_come_first:
        found["features"] = found["features"].T
    return found


class ArrayFiles(RegionSource):
    """One file an image, with the regions on either axis. Without boxes, each region spans the image."""

    def __init__(self, paths: list[Path], split: str, folder: Path) -> None:
        # Where both are there, the .npy files hold the boxes or the pooled features.
        self.paths = [path for path in paths if path.suffix.lower() != ".npy"] or paths
        self.name = str(self.paths[0].parent)
        self.places = by_image_id(((path.relative_to(folder).as_posix(), path) for path in self.paths), split)
        try:
            self.has_boxes = "boxes" in _read_arrays(self.paths[0])
        except InputError:
            raise
        except (ValueError, TypeError, EOFError) as error:
            raise InputError(f"{self.paths[0]} is damaged: {error}") from error
        self.layout = "bottom-up" if self.has_boxes else "bottom-up without boxes"
        if not self.has_boxes:
            warn(f"{self.paths[0]} has no boxes, so the model is not told where a region is")

    def read(self, place: Path) -> Regions:
        arrays = _read_arrays(place)
        features = arrays["features"]
        if not self.has_boxes:
            return Regions(features, WHOLE_IMAGE.repeat(len(features), 0), len(features))
        if lacking := [keys[0] for name, keys in _KEYS.items() if name not in arrays]:
            raise ValueError(f"{place.name} has no {lacking[0]}")
        size = arrays["width"].item(), arrays["height"].item()
        return Regions.from_pixels(features, arrays["boxes"], size)


def _floats(text: bytes, rows: int) -> np.ndarray:
    plain = text[2:-1] if text.startswith(b"b'") else text  # Python 3 writers often leave a b'...' around it
    return np.frombuffer(base64.b64decode(plain), "<f4").reshape(rows, -1)


def _first_field(line: bytes) -> str:
    start = line[:256].removeprefix(codecs.BOM_UTF8)  # the whole line has hundreds of kilobytes
    return start.partition(b"\t")[0].strip().decode(errors="surrogateescape")


class TsvFiles(RegionSource):
    """One line an image. The files are large, so only the lines' places are kept."""

    layout = "bottom-up"

    def __init__(self, paths: list[Path], split: str) -> None:
        self.paths = paths
        self.name = ", ".join(map(str, paths))
        lines = []
        for path in paths:
            with path.open("rb") as file:
                if file.peek(2)[:2] == b"\x1f\x8b":
                    raise InputError(f"{path}: unpack it first, as its lines are read in any order")
                for line in file:
                    key = _first_field(line)
                    if b"\t" in line and key and key.lower() not in ("image_id", "img_id"):
                        lines.append((key, (path, file.tell() - len(line))))
        if not lines:
            raise InputError(f"{self.name} has no line of six or ten fields with tabs between them")
        self.places = by_image_id(lines, split)

    def read(self, place: tuple[Path, int]) -> Regions:
        path, offset = place
        with path.open("rb") as file:
            file.seek(offset)
            fields = file.readline().strip().split(b"\t")
        if len(fields) == 6:
            _, width, height, count, boxes, features = fields
        elif len(fields) == 10:  # LXMERT's, with the height first, and four fields of labels
            _, height, width, *_, count, boxes, features = fields
        else:
            raise ValueError(f"its line has {len(fields)} fields, not six or ten")
        size = float(width), float(height)
        return Regions.from_pixels(_floats(features, int(count)), _floats(boxes, int(count)), size)
