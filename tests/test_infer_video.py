"""Stills from video clips, through the command."""

import sys

import cv2
import numpy as np
import pytest
from PIL.ExifTags import Base as Tag
from skimage.data import astronaut

from burstsr_cli.engine.formats.pictures.profiles import make_profile
from burstsr_cli.engine.formats.pictures.reading import read_picture
from burstsr_cli.engine.formats.video import read_clip
from burstsr_cli.engine.reporting import QUIET

av = pytest.importorskip("av", reason="needs the video extra")

RATE = 10
SCENE = cv2.resize(astronaut()[:256, 96:352], (128, 128), interpolation=cv2.INTER_AREA)
COLOURS = np.array([[[0, 0, 0], [255, 255, 255], [200, 40, 30], [40, 160, 90]]], np.uint8)
CHART = COLOURS.repeat(32, 0).repeat(16, 1)


def view(index):
    return SCENE[16 + index % 3 : 64 + index % 3, 24 + index % 5 : 88 + index % 5]


def film(path, frames, codec="libx264", layout="yuv420p", tags=None, prepare=None, **options):
    """`tags` are H.273's code points, with 1 for limited range and 2 for full."""
    tags = {"colorspace": 1, "color_range": 1, "color_trc": 1, "color_primaries": 1} | (tags or {})
    matrix = {1: "ITU709", 6: "ITU601", 9: "BT2020"}[tags["colorspace"]]
    with av.open(str(path), "w") as clip:
        stream = clip.add_stream(codec, RATE, options={"crf": "4", "g": "7"} | options)
        stream.height, stream.width, stream.pix_fmt = *frames[0].shape[:2], layout
        for name, code in tags.items():
            setattr(stream.codec_context, name, code)
        if prepare:
            prepare(stream)
        for pixels in frames:
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame = frame.reformat(format=layout, dst_colorspace=matrix, dst_color_range=tags["color_range"])
            clip.mux(stream.encode(frame))
        clip.mux(stream.encode())
    return path


def first_picture(path):
    clip = read_clip(path)
    return clip.picture(*clip.around(0, 1)[0])


def test_a_still_shows_the_moment_asked_for(cli, tmp_path):
    frames = [view(index).copy() for index in range(30)]
    for index, frame in enumerate(frames):
        frame[30:42, 2 * index : 2 * index + 6] = 0, 255, 0
    clip = film(tmp_path / "clip.MOV", frames)
    run = cli("infer", clip, "--at", 1.5, "--frames", 5, "--out", tmp_path / "still.png", "--scale", 1)
    assert "5 of 5 frames, on clip.MOV at 1.500 s" in run.err
    errors = [
        np.abs(read_picture(tmp_path / "still.png").pixels - frame.astype(int)).mean() for frame in frames
    ]
    assert np.argmin(errors) == 15 and errors[15] < 6
    assert "lasts 3.00 s" in cli("infer", clip, "--at", 9, "--out", tmp_path / "late.jpg", code=2).err


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "libx264"), ("a.avi", "mpeg4"), ("b.avi", "libx264"), ("a.mkv", "ffv1")]
)
def test_any_stretch_can_be_found(tmp_path, name, codec):
    clip = read_clip(film(tmp_path / name, [view(index) for index in range(30)], codec))
    for moment, first in (0, 0), (0.72, 5), (1.4, 12), (2.9, 25), (3, 25):
        assert [round(time * RATE) for time, _ in clip.around(moment, 5)] == list(range(first, first + 5))
    assert len(clip.around(1, 50)) == 30


def test_without_a_moment_the_sharpest_stretch_is_taken(cli, tmp_path):
    frames = [view(k) if 18 <= k < 22 else cv2.blur(view(k), (4, 2)) for k in range(30)]
    clip = read_clip(film(tmp_path / "clip.mp4", frames))
    assert [round(time * RATE) for time, _ in clip.around(clip.sharpest_moment(4, QUIET), 4)] == [
        18,
        19,
        20,
        21,
    ]
    cli("infer", tmp_path, "--frames", 4, "--out", tmp_path / "out")
    assert read_picture(tmp_path / "out/clip.jpg").pixels.shape == (96, 128, 3)


@pytest.mark.parametrize("layout", ["yuv420p", "yuv420p10le"])
@pytest.mark.parametrize("matrix", [1, 6, 9])
@pytest.mark.parametrize("full_range", [False, True])
def test_range_and_matrix_are_honoured(tmp_path, layout, matrix, full_range):
    tags = {"colorspace": matrix, "color_range": 1 + full_range, "color_primaries": 12}
    picture = first_picture(film(tmp_path / "a.mp4", [CHART] * 2, layout=layout, tags=tags))
    levels = picture.pixels[16:17, 8::16] / np.iinfo(picture.pixels.dtype).max
    assert np.abs(255 * levels - COLOURS).max() < 3 and picture.profile == make_profile("Display P3")


@pytest.mark.parametrize(
    ("degrees", "mirrored"), [(90, False), (-90, False), (180, False), (0, True), (90, True)]
)
def test_a_turned_clip_comes_upright(cli, tmp_path, degrees, mirrored):
    clip = film(
        tmp_path / "a.mp4", [view(0)], prepare=lambda s: s.set_display_rotation(degrees, hflip=mirrored)
    )
    cli("infer", clip, "--out", tmp_path / "a.png", "--scale", 1)
    expected = np.rot90(view(0), degrees // 90)[:, :: -1 if mirrored else 1]
    assert np.abs(read_picture(tmp_path / "a.png").pixels - expected.astype(int)).mean() < 6


@pytest.mark.parametrize(("curve", "name", "paper_white"), [(16, "PQ", 148), (18, "HLG", 191)])
def test_hdr_is_tone_mapped_and_named(cli, tmp_path, curve, name, paper_white):
    tags = {"colorspace": 9, "color_primaries": 9, "color_trc": curve}
    card = np.full((32, 32, 3), paper_white, np.uint8)
    clip = film(tmp_path / "a.mp4", [card], layout="yuv420p10le", tags=tags)
    assert f"HDR ({name})" in cli("infer", clip, "--out", tmp_path / "a.png").err
    assert 215 < read_picture(tmp_path / "a.png").pixels.mean() / 257 < 235


def test_what_cannot_be_merged_is_refused_by_name(cli, tmp_path, monkeypatch):
    whole = film(tmp_path / "whole.mp4", [view(k) for k in range(8)])
    (tmp_path / "cut.mp4").write_bytes(whole.read_bytes()[:3000])
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile whole.mp4\n")
    film(tmp_path / "fields.mp4", [view(k) for k in range(3)], flags="+ildct")
    (tmp_path / "none.mp4").touch()
    for name, cause in (
        ("none", "empty"),
        ("cut", "damaged"),
        ("list", "not a video"),
        ("fields", "interlaced"),
    ):
        err = cli("infer", tmp_path / f"{name}.mp4", "--out", tmp_path / "a.jpg", code=1).err
        assert f"{name}.mp4" in err and cause in err
    assert "DNG" in cli("infer", whole, "--out", tmp_path / "a.dng", code=1).err
    monkeypatch.setitem(sys.modules, "av", None)
    assert "burstsr[video]" in cli("infer", whole, "--out", tmp_path / "a.jpg", code=1).err
    assert not list(tmp_path.glob("a.*"))


def test_a_live_photos_clip_yields_to_its_still_unless_a_moment_is_named(cli, tmp_path):
    (card := tmp_path / "card").mkdir()
    cv2.imwrite(str(card / "IMG_1.JPG"), view(0))
    for name in "IMG_1.MOV", "IMG_2.MOV":
        film(card / name, [view(0)])
    err = cli("infer", card, "--out", tmp_path / "stills").err
    assert "passed over IMG_2.MOV, as" in err and len(list(tmp_path.glob("stills/*"))) == 1
    cli("infer", card, "--at", 0, "--out", tmp_path / "moments")
    assert sorted(path.name for path in tmp_path.glob("moments/*")) == ["IMG_1.jpg", "IMG_2.jpg"]


def test_a_real_live_photo_gives_its_camera_and_time(data):
    picture = first_picture(data / "video/IMG_3616.mov")
    assert picture.pixels.shape == (1080, 1440, 3) and picture.profile == make_profile("Display P3")
    assert picture.exif.image[Tag.Model] == "iPhone XR"
    assert picture.exif.photo[Tag.DateTimeOriginal] == "2020:04:17 10:04:38"
