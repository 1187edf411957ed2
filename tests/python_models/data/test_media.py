import struct

import av
import numpy as np
import pytest
from PIL import Image

from python_models.core.errors import InputWarning, UnreadableMedia
from python_models.data.io.frames import read_frames
from python_models.data.io.media import IMAGE_ENDINGS, find_media, read_image, read_picture
from tests.support import zoo
from tests.support.media import RAMP, SCENE, film, overwrite, picture

# How a picture is stored for each EXIF orientation, and the display matrix that means the same.
STORED = {
    1: (SCENE, (1, 0, 0, 1)),
    2: (SCENE[:, ::-1], (-1, 0, 0, 1)),
    3: (SCENE[::-1, ::-1], (-1, 0, 0, -1)),
    4: (SCENE[::-1], (1, 0, 0, -1)),
    5: (SCENE.swapaxes(0, 1), (0, 1, 1, 0)),
    6: (np.rot90(SCENE), (0, 1, -1, 0)),
    7: (SCENE[::-1, ::-1].swapaxes(0, 1), (0, -1, -1, 0)),
    8: (np.rot90(SCENE, -1), (0, -1, 1, 0)),
}


def frames_of(path):
    return read_frames(path, np.arange, 16)[0].astype(int)


def exif(*fields):
    packed = b"".join(struct.pack("<HHI4s", *field) for field in fields)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(fields)) + packed + bytes(4)


def spoil_packets(path, count):
    with av.open(str(path)) as container:
        places = [packet.pos for packet in container.demux() if packet.size]
    for place in places[1 : 1 + count]:
        overwrite(path, place, b"\x7f" * 16)
    return path


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("ending", ["png", "tiff", "webp"])
def test_a_picture_is_upright(tmp_path, orientation, ending):
    tags = exif((0x112, 3, 1, bytes([orientation])))
    path = picture(tmp_path / f"a.{ending}", STORED[orientation][0], exif=tags, lossless=True)
    np.testing.assert_array_equal(read_image(path), SCENE)


@pytest.mark.parametrize("odd", [(0x11A, 2, 3, b"72"), (0x8769, 4, 1, b"\xff\xff"), (0x10F, 2, 999, b"\xf0")])
@pytest.mark.filterwarnings("ignore:Tag data")
def test_an_odd_exif_field_changes_nothing(tmp_path, odd):
    turned = 0x112, 3, 1, b"\6"
    clean = picture(tmp_path / "clean.jpg", STORED[6][0], exif=exif(turned))
    path = picture(tmp_path / "odd.jpg", STORED[6][0], exif=exif(turned, odd))
    assert read_image(clean).size == (32, 24)
    np.testing.assert_array_equal(read_image(path), read_image(clean))


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("a.png", RAMP.astype(np.uint16) * 257),
        ("a.tiff", (RAMP.astype(np.uint16) * 257).astype(">u2")),
        ("a.tiff", RAMP.astype(np.int32) * 257),
        ("a.tiff", RAMP.astype(np.float32) / 255),
        ("a.pgm", RAMP.astype(np.uint16) * 257),
    ],
)
def test_deep_grey_is_scaled(tmp_path, name, pixels):
    np.testing.assert_array_equal(read_image(picture(tmp_path / name, pixels)), np.dstack([RAMP] * 3))


def test_white_is_behind_what_is_transparent(tmp_path):
    Image.new("RGBA", (2, 2), (0, 0, 255, 51)).save(tmp_path / "a.png")
    assert read_image(tmp_path / "a.png").getpixel((0, 0)) == (204, 204, 255)


def test_a_picture_that_cannot_be_shown_is_named(tmp_path):
    halved = zoo.write(tmp_path / "a.png", picture(tmp_path / "a.png").read_bytes()[:60])
    for path in (halved, picture(tmp_path / "b.tiff", np.full((2, 2), np.nan, np.float32))):
        with pytest.raises(UnreadableMedia, match=path.name):
            read_image(path)


@pytest.mark.parametrize("orientation", STORED)
def test_a_video_is_upright(tmp_path, orientation):
    stored, (a, b, c, d) = STORED[orientation]
    path = film(tmp_path / "phone.mov", [stored] * 2)
    matrix = struct.pack(">9i", a << 16, b << 16, 0, c << 16, d << 16, 0, 0, 0, 1 << 30)
    overwrite(path, path.read_bytes().rindex(b"tkhd") + 44, matrix)
    np.testing.assert_allclose(frames_of(path), frames_of(film(tmp_path / "a.mov", [SCENE] * 2)), atol=12)


def test_a_title_or_a_name_that_is_not_utf8_changes_nothing(tmp_path):
    path = film(tmp_path / "a.mov", title="Caf# terrace")
    overwrite(path, path.read_bytes().index(b"Caf# terrace"), "Café".encode("cp1252"))
    path = path.rename(tmp_path / "caf\udce9.mov")
    np.testing.assert_array_equal(frames_of(path), frames_of(film(tmp_path / "b.mov")))


def test_a_bad_packet_costs_its_frame_and_many_cost_the_video(tmp_path):
    shades = [np.full((16, 16, 3), 40 * n, np.uint8) for n in range(5)]
    with pytest.warns(InputWarning, match=r"a\.mov: skipped 1 "):
        assert frames_of(spoil_packets(film(tmp_path / "a.mov", shades), 1)).mean((1, 2, 3)).tolist() == [
            0,
            80,
            120,
            160,
        ]
    with pytest.raises(UnreadableMedia, match="most of it is damaged"):
        frames_of(spoil_packets(film(tmp_path / "b.mov", shades), 3))


def test_files_of_one_name_are_told_apart(tmp_path):
    for name in ("a/1.png", "b/1.png", "b/2.png", "b/3.png", "b/3.JPG", "__MACOSX/b/2.png", ".trash/2.png"):
        zoo.write(tmp_path / name, "")
    assert sorted(find_media(tmp_path, IMAGE_ENDINGS)) == ["2", "a/1", "b/1", "b/3.JPG", "b/3.png"]


@pytest.mark.filterwarnings("error::python_models.InputWarning")
@pytest.mark.parametrize(
    ("ending", "codec", "sound"),
    [("mkv", "mpeg4", "mp2"), ("mkv", "mpeg4", None), ("avi", "mpeg4", "mp2"), ("flv", "flv", None)],
)
def test_a_video_that_breaks_off_is_refused_and_a_whole_one_is_not(tmp_path, ending, codec, sound):
    path = tmp_path / f"a.{ending}"
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 5, width=32, height=32)
        track = container.add_stream(sound, 32000, layout="mono", bit_rate=32000) if sound else None
        for pixels in np.random.default_rng(0).integers(256, size=(10, 32, 32, 3), dtype=np.uint8):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
        if track:  # a second longer than the picture
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 3 * 32000), np.int16), "s16", "mono")
            silence.sample_rate = 32000
            silence.pts = 0
            container.mux([*track.encode(silence), *track.encode()])
    assert len(frames_of(path)) == 10

    with av.open(str(path)) as container:
        places = [packet.pos for packet in container.demux(video=0)]
    path.write_bytes(path.read_bytes()[: places[6]])
    with pytest.raises(UnreadableMedia, match=r"breaks off after 1\.\d of its [23]\.\d seconds"):
        frames_of(path)


def noisy_video(path, codec, **options):
    frames = np.random.default_rng(0).integers(256, size=(40, 32, 32, 3), dtype=np.uint8)
    if codec == "gif":
        first, *others = map(Image.fromarray, frames)
        first.save(path, save_all=True, append_images=others, duration=100)
        return path
    with av.open(
        str(path), "w", options={"movflags": "faststart"} if path.suffix == ".mp4" else options
    ) as container:
        stream = container.add_stream(codec, 10, width=32, height=32)
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    return path


CODECS = {"gif": "gif", "mp4": "mpeg4", "wmv": "wmv2", "avi": "mpeg4", "flv": "flv", "mkv": "mpeg4"}
CODECS |= {"webm": "libvpx", "ogv": "libvpx", "ts": "mpeg2video", "m2ts": "mpeg2video", "mpg": "mpeg2video"}


@pytest.mark.parametrize("kept", [0.5, 0.9, 0.98])
@pytest.mark.parametrize("ending", CODECS)
def test_even_a_nearly_whole_video_is_refused(tmp_path, ending, kept):
    path = noisy_video(tmp_path / f"a.{ending}", CODECS[ending])
    assert len(frames_of(path)) == 40
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size) | 1])  # odd, so inside a packet
    with pytest.raises(UnreadableMedia, match=rf"a\.{ending}: it breaks off"):
        frames_of(path)


def test_a_live_recording_states_no_length_but_may_not_end_inside_a_block(tmp_path):
    path = noisy_video(tmp_path / "a.webm", "libvpx", live="1")
    assert len(frames_of(path)) == 40
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(UnreadableMedia, match="it breaks off"):
        frames_of(path)


def test_a_gif_may_have_bytes_after_its_last_block(tmp_path):
    path = noisy_video(tmp_path / "a.gif", "gif")
    path.write_bytes(path.read_bytes() + b"\0\0 made with a GIF editor")
    assert len(frames_of(path)) == 40


def test_white_is_behind_a_videos_transparent_pixels(tmp_path):
    with av.open(str(tmp_path / "a.mov"), "w") as container:
        stream = container.add_stream("png", 10, height=16, width=16, pix_fmt="rgba")
        pixels = np.full((16, 16, 4), (0, 0, 255, 51), np.uint8)
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(pixels, "rgba")), *stream.encode()])
    assert frames_of(tmp_path / "a.mov")[0, 0, 0].tolist() == [204, 204, 255]


@pytest.mark.parametrize("side", [12_000, 20_000])
def test_a_small_file_of_too_many_pixels_is_refused_from_its_header(tmp_path, side):
    path = zoo.write(tmp_path / "a.pgm", f"P5 {side} {side} 255 ".encode())
    with pytest.raises(UnreadableMedia, match=r"a\.pgm: .*the limit is 134,217,728"):
        read_image(path)


def test_a_heic_picture_is_refused_by_name(tmp_path):
    with pytest.raises(UnreadableMedia, match="HEIC pictures are not supported"):
        read_image(zoo.write(tmp_path / "a.HEIC", b"\0\0\0\x18ftypheic\0\0\0\0mif1heic"))


def test_a_large_photo_is_shrunk_for_a_figure_and_keeps_its_coordinates(tmp_path):
    Image.new("L", (4000, 1000)).save(tmp_path / "a.png")
    shown = read_picture(tmp_path / "a.png")
    assert (shown.pixels.shape, shown.extent) == ((300, 1200, 3), (0, 4000, 1000, 0))
