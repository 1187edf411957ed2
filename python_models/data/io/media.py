"""Video and image files."""

from pathlib import Path

from PIL import Image, ImageOps

from ...errors import InputError, UnreadableMedia

VIDEO_ENDINGS = {".avi", ".flv", ".gif", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv"}
IMAGE_ENDINGS = {".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}


def find_media(folder: Path, endings: set[str]) -> dict[str, Path]:
    """At any depth, by their names without the ending, which questions refer to."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    found: dict[str, Path] = {}
    for path in sorted(folder.rglob("*")):
        if path.suffix.lower() in endings and not path.name.startswith(".") and not path.is_dir():
            if path.stem in found:
                raise InputError(f"{found[path.stem]} and {path} have the same name; rename one")
            found[path.stem] = path
    return found


def read_image(path: Path) -> Image.Image:
    """Upright, and with white behind what is transparent."""
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file).convert("RGBA")
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise UnreadableMedia(f"{path}: {getattr(error, 'strerror', None) or error}") from error
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
