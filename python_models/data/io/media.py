"""Finds video and image files, and reads images as a viewer shows them."""

import warnings
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from ...core.errors import InputError, UnreadableMedia

VIDEO_ENDINGS = {".3gp", ".avi", ".flv", ".gif", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg"}
VIDEO_ENDINGS |= {".mts", ".ogv", ".webm", ".wmv"}
IMAGE_ENDINGS = {".avif", ".bmp", ".heic", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff"}
IMAGE_ENDINGS |= {".heif", ".webp"}
MOST_PIXELS = 2**27  # of an image or a video's frame
_FIGURE_SIDE = 1200  # more than any panel of a figure shows
_WHITES = 1, 255, 65535  # what white may be in a picture of floats or 32-bit integers


def find_media(folder: Path, endings: set[str]) -> dict[str, Path]:
    """At any depth, by the name that questions refer to: the file's own, without its ending.

    Where files share that name, it is their path from `folder`; if need be, with the ending.
    """
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    files = [path for path in sorted(folder.rglob("*")) if path.suffix.lower() in endings]
    spellings = {}
    for path in files:
        relative = path.relative_to(folder)
        if not path.is_dir() and not any(part.startswith((".", "__MACOSX")) for part in relative.parts):
            spellings[path] = [path.stem, relative.with_suffix("").as_posix(), relative.as_posix()]
    uses = Counter(name for names in spellings.values() for name in set(names))
    return {
        next((name for name in names if uses[name] == 1), names[-1]): path
        for path, names in spellings.items()
    }


def _eight_bit(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep grey at 255, which leaves it nearly all white."""
    if not image.mode.startswith(("I", "F")):
        return image
    grey = np.asarray(image, np.float64)
    if not 0 <= grey.min() <= grey.max() <= _WHITES[-1]:
        raise ValueError(f"its values are not within 0 to {_WHITES[-1]}; save it with 8 or 16 bits")
    has_16_bits = ";16" in image.mode
    white = _WHITES[-1] if has_16_bits else min(level for level in _WHITES if level >= grey.max())
    return Image.fromarray((grey * (255 / white)).round().astype(np.uint8))


def _orientation(image: Image.Image) -> object:
    """None if the EXIF block does not parse, as a viewer then shows the picture as it is."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="PIL")  # about fields that we do not use
            return image.getexif().get(ExifTags.Base.Orientation)
    except (OSError, SyntaxError, TypeError, ValueError):
        return None


def check_pixels(width: int, height: int) -> None:
    """Before decoding, as a small file can hold a huge picture."""
    if width * height > MOST_PIXELS:
        raise ValueError(f"it has {width:,} by {height:,} pixels; the limit is {MOST_PIXELS:,} in all")


def _open(path: Path) -> Image.Image:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # we have a limit of our own
            return Image.open(path)
    except Image.DecompressionBombError as error:
        raise ValueError(f"it has too many pixels; the limit is {MOST_PIXELS:,} in all") from error
    except Image.UnidentifiedImageError as error:
        if path.suffix.lower() in (".heic", ".heif"):
            raise ValueError("HEIC pictures are not supported; export it as JPEG or PNG") from error
        raise


def read_image(path: Path) -> Image.Image:
    """Upright, with 8 bits a colour, and with white behind what is transparent."""
    try:
        with _open(path) as file:
            check_pixels(*file.size)
            colours = _eight_bit(file).convert("RGBA")
            orientation = _orientation(file)
    except MemoryError:
        raise
    except Exception as error:  # a damaged picture can raise nearly anything
        raise UnreadableMedia(f"{path}: {getattr(error, 'strerror', None) or error}") from error
    image = Image.new("RGB", colours.size, "white")
    image.paste(colours, mask=colours)
    # The orientation alone is handed on: Pillow would write the other fields out again, and fail on odd ones.
    if isinstance(orientation, int):
        image.getexif()[ExifTags.Base.Orientation] = orientation
    return ImageOps.exif_transpose(image)


class Picture(NamedTuple):
    """An image for a figure."""

    pixels: np.ndarray  # no more of them than the figure can show
    size: tuple[int, int]  # the width and height of the image itself

    @property
    def extent(self) -> tuple[float, float, float, float]:
        """As Matplotlib's `imshow` takes it, so that places are in the image's own pixels."""
        return 0, self.size[0], self.size[1], 0


def read_picture(path: Path) -> Picture:
    image = read_image(path)
    size = image.size
    image.thumbnail((_FIGURE_SIDE, _FIGURE_SIDE))
    return Picture(np.asarray(image), size)
