"""Bursts of developed pictures, through the command and the library."""

import json
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
from cameras import expose, save, scene
from PIL import Image
from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import IFDRational
from skimage.data import astronaut, coffee

from burstsr_cli.engine import UsageError, merge, synthesise
from burstsr_cli.engine.burst.merge.brackets import lights_of
from burstsr_cli.engine.burst.merge.developed import FrameMaker
from burstsr_cli.engine.burst.merge.tones import even_tones
from burstsr_cli.engine.formats.pictures.profiles import SRGB, make_profile
from burstsr_cli.engine.formats.pictures.reading import Picture, read_picture, to_depth
from burstsr_cli.engine.formats.pictures.writing import encode_picture

P3 = make_profile("Display P3")
PHOTO = astronaut()[:320, 64:384] / 255


def frames_of(photo=PHOTO, count=4, size=(48, 64), noise=0.02, seed=0):
    """Floats from 0 to 1, at half the photo's size and a few of its pixels apart."""
    rng, (height, width) = np.random.default_rng(seed), size
    parts = [
        photo[8 + k % 4 : 8 + k % 4 + 2 * height, 8 + 3 * k % 7 : 8 + 3 * k % 7 + 2 * width]
        for k in range(count)
    ]
    small = [cv2.resize(part, (width, height), interpolation=cv2.INTER_AREA) for part in parts]
    return [(frame + rng.normal(0, noise, frame.shape)).clip(0, 1) for frame in small]


def shoot(folder, frames, suffix=".jpg", first=0, second=0, orientations=None):
    folder.mkdir(exist_ok=True, parents=True)
    for index, frame in enumerate(frames):
        exif = Image.Exif()
        exif[Tag.Model], exif[Tag.Orientation] = "Phone", orientations[index] if orientations else 1
        exif[IFD.Exif] = {Tag.DateTimeOriginal: f"2026:05:01 12:00:{second:02d}", Tag.ISOSpeedRatings: 800}
        exif[IFD.GPSInfo] = {1: "N", 2: (IFDRational(1),) * 3}
        path = folder / f"IMG_{first + index}{suffix}"
        Image.fromarray(to_depth(frame, 8)).save(path, exif=exif, icc_profile=P3.icc, quality=95)
    return folder


def error(picture, wanted):
    return float(np.abs(to_depth(picture, 16) / 65535 - wanted).mean())


def test_the_result_keeps_look_profile_orientation_and_tags(cli, tmp_path):
    # A phone that points at the floor changes its mind about what is up.
    shots = shoot(tmp_path / "shots", frames_of(), orientations=[6, 6, 1, 6])
    assert "4 of 4 frames" in cli("infer", shots, "-o", tmp_path / "out", "--reference", 0, "--preview").err
    result = read_picture(tmp_path / "out/shots.jpg")
    assert error(result.pixels, np.rot90(PHOTO[8:104, 8:136], -1)) < 0.025
    assert result.profile == P3 and result.exif.photo[Tag.ISOSpeedRatings] == 800 and not result.exif.location
    assert (tmp_path / "out/shots.preview.png").exists()

    options = "--reference", 0, "--crop", "8,16,24,40", "--scale", 1, "--keep-location"
    cli("infer", shots, "-o", tmp_path / "part.tif", *options)
    part = read_picture(tmp_path / "part.tif")
    assert part.pixels.dtype == np.uint16 and part.exif.location and part.profile == P3
    assert error(part.pixels, np.rot90(frames_of(noise=0)[0], -1)[16:56, 8:32]) < 0.02


@pytest.mark.parametrize(
    ("suffix", "bits", "grey", "profile"),
    [
        (".png", 16, True, None),
        (".tif", 16, False, make_profile(gamma=1)),
        (".webp", 8, False, P3),
        (".bmp", 8, True, None),
    ],
    ids=["grey png", "linear tif", "webp", "grey bmp"],
)
def test_each_format_comes_back_as_itself(cli, tmp_path, suffix, bits, grey, profile):
    def stored(frame):
        return SRGB.to_linear(frame) if profile and profile.is_linear else frame[..., 1] if grey else frame

    (shots := tmp_path / "shots").mkdir()
    alpha = None if suffix == ".bmp" else to_depth(np.full((48, 64), 0.6), bits)
    for index, frame in enumerate(frames_of(count=3)):
        picture = Picture(to_depth(stored(frame), bits), alpha, profile)
        (shots / f"{index}{suffix.upper()}").write_bytes(encode_picture(picture, suffix))
    cli("infer", shots, "-o", tmp_path, "--scale", 1, "--reference", 0)
    result = read_picture(tmp_path / f"shots{suffix}")
    assert result.pixels.dtype == f"uint{bits}" and result.profile == profile
    assert np.array_equal(result.alpha, alpha)
    assert error(result.pixels, stored(frames_of(noise=0)[0])) < 0.015


def test_a_card_gives_each_shot_once(cli, tmp_path):
    card = shoot(tmp_path / "card", frames_of(count=2))
    shoot(card, frames_of(count=2), ".png")  # their twins
    shoot(card, frames_of(coffee() / 255, 2), first=5, second=30)
    save(card / "IMG_9.dng", expose(scene(32, 32)))
    shoot(card, frames_of(count=1), first=9, second=50)
    cli("infer", card, "-o", tmp_path / "out", "--scale", 1)
    assert sorted(path.name for path in tmp_path.glob("out/*")) == ["IMG_0.png", "IMG_5.jpg", "IMG_9.dng"]
    assert "passed over IMG_0.png and 3 more" in cli("infer", card, "-o", tmp_path / "raw.dng").err


def test_an_earlier_merge_is_no_frame_even_on_another_machine(cli, tmp_path, monkeypatch):
    shots = shoot(tmp_path / "shots", frames_of(count=2))
    cli("infer", shots, "-o", shots / "first.jpg", "--scale", 1, "--preview")
    monkeypatch.setenv("BURSTSR_HOME", str(tmp_path / "elsewhere"))
    assert "2 of 2 frames" in cli("infer", shots, "-o", shots / "second.jpg", "--scale", 1).err


def test_a_copy_and_a_damaged_frame_are_named_and_left_out(cli, tmp_path):
    shots = shoot(tmp_path / "shots", frames_of(count=3))
    (shots / "IMG_0 copy.jpg").write_bytes(content := (shots / "IMG_0.jpg").read_bytes())
    (shots / "IMG_1.jpg").write_bytes(content[:-900] + content[-300:])
    err = cli("infer", shots, "-o", tmp_path / "a.jpg", "--scale", 1, code=1).err
    assert "IMG_1.jpg: not a picture, or a damaged" in err and "duplicate" in err and "2 of 4" in err


def test_unrelated_photos_never_pass_for_a_merge(cli, tmp_path):
    photos = [cv2.resize(photo / 255, (256, 256)) for photo in (astronaut(), coffee(), astronaut()[::-1])]
    options = "--crop", "0,0,32,32", "--scale", 1
    run = cli("infer", shoot(tmp_path / "at once", photos), "-o", tmp_path / "a.jpg", *options, code=1)
    assert "2 of 3 frames show something else" in run.err
    for index, photo in enumerate(photos):
        apart = shoot(tmp_path / "apart", [photo], first=index, second=10 * index)
    assert "IMG_0.jpg and 2 more: not a burst" in cli("infer", apart, "-o", tmp_path / "out", *options).err


def test_a_focus_stack_is_refused_unless_one_focus_is_chosen(cli, tmp_path):
    soft, columns = cv2.GaussianBlur(PHOTO, (0, 0), 2.5), np.arange(320)[:, None]
    stack = shoot(tmp_path / "stack", [np.where(columns // 107 == k, PHOTO, soft) for k in range(3)])
    options = stack, "-o", tmp_path / "a.jpg", "--crop", "0,0,32,32"
    assert "focus stack" in cli("infer", *options, code=1).err and not (tmp_path / "a.jpg").exists()
    assert "IMG_0.jpg: dropped, as it is focused elsewhere" in cli("infer", *options, "--reference", 1).err


def test_changes_of_tone_and_exposure_are_evened_out():
    plain = frames_of(count=5, size=(96, 96), noise=0.03)
    changes = [(1, 1), (0.75, 0.95), (0.8, (1, 0.95, 0.9)), (0.7, 0.9), (0.78, 1)]
    toned = [frame**power * gain for frame, (power, gain) in zip(plain, changes)]
    steady, evened = (merge(np.stack(burst), kind="developed", reference=0) for burst in (plain, toned))
    assert error(evened, PHOTO[8:200, 8:200]) < 1.1 * error(steady, PHOTO[8:200, 8:200])


def test_a_bracket_has_the_middle_frames_shadows_and_the_short_ones_highlights(cli, tmp_path):
    def exposed(gain, noise):
        shown = SRGB.from_linear((gain * light).clip(0, 1)) ** 1.2
        return (shown + np.random.default_rng(int(gain * 8)).normal(0, noise, shown.shape)).clip(0, 1)

    light = SRGB.to_linear(PHOTO[:160, :160]) * np.geomspace(0.04, 1.8, 160)[:, None]
    shots = shoot(tmp_path / "shots", [exposed(gain, 0.01) for gain in (2, 0.5, 6)], ".png")
    assert "a bracket" in cli("infer", shots, "-o", tmp_path / "a.png", "--scale", 1).err
    result, middle = read_picture(tmp_path / "a.png").pixels / 255, exposed(2, 0)
    assert np.abs(result - middle)[middle < 0.6].mean() < 0.02
    assert (middle == 1).mean() > 0.1 and (result > 0.99).mean() < 0.03


def test_sharp_grey_lettering_gets_no_colour():
    page = np.full((120, 150, 3), 90, np.uint8)
    for row in range(6):
        cv2.putText(page, "printing requires", (6, 22 + 16 * row), 0, 0.5, (255,) * 3)
    page[:, 120:] = 204, 51, 51
    result = merge(np.stack(frames_of(page / 255, noise=0)), kind="developed", reference=0)
    assert np.ptp(result[:, :100], axis=2).max() < 0.03
    assert np.abs(result[:, 120:].mean((0, 1)) - (0.8, 0.2, 0.2)).max() < 0.02


def test_the_library_takes_any_depth_and_grey():
    frames = np.stack(frames_of(count=2, size=(32, 40)))
    results = [merge(given, kind="developed", scale=1) for given in (frames, to_depth(frames, 8))]
    assert results[0].dtype == np.float32 and np.abs(results[0] - results[1]).mean() < 0.003
    assert merge(to_depth(frames[..., 0], 16), kind="developed").shape == (64, 80)
    for bad in frames * 255, frames[..., :2], frames.astype(int), frames[0, 0]:
        with pytest.raises(UsageError):
            merge(bad, kind="developed")


def test_a_developed_set_is_made_merged_and_scored(cli, tmp_path):
    Image.fromarray(astronaut()).save(photo := tmp_path / "photo.png")
    cli(
        "synth",
        "--src",
        photo,
        "--out",
        tmp_path / "set",
        "--kind",
        "developed",
        "--size",
        128,
        "--frames",
        6,
    )
    scores = []
    for model in "developed-x2", "baseline":
        cli("infer", tmp_path / "set", "--out", tmp_path / model, "--model", model)
        scores.append(json.loads(cli("score", tmp_path / model, tmp_path / "set", "--json").out)["mean"])
    assert scores[0] > scores[1] + 2


def test_simulated_frames_lie_where_their_flow_says():
    burst = synthesise(astronaut(), "developed", seed=1, size=128, frames=3, noise=False)
    shorter = synthesise(astronaut(), "developed", seed=1, size=128, frames=2, noise=False)
    assert np.array_equal(shorter.frames, burst.frames[:2]) and np.abs(burst.flow[2]).mean() > 0.5
    x, y = 2 * (np.float32(np.mgrid[:64, :64][::-1]) + burst.flow[2]) + 0.5
    seen, unmoved = cv2.remap(burst.truth, x, y, cv2.INTER_LINEAR), cv2.resize(burst.truth, (64, 64))
    errors = [np.abs(guess - burst.frames[2])[8:-8, 8:-8].mean() for guess in (seen, unmoved)]
    assert errors[0] < 0.7 * errors[1]


def test_wb_and_synth_read_heic_and_refuse_a_jpeg_with_a_hole(cli, tmp_path, data, capfd):
    heic = data / "heic/arrow.heic"
    assert "arrow" in cli("wb", heic).out
    cli("synth", "--src", heic, "--out", tmp_path / "set", "--frames", 1)
    content = (data / "bursts/still-life-jpeg/1.jpg").read_bytes()
    (hole := tmp_path / "hole.jpg").write_bytes(content[: len(content) // 2] + content[-2000:])
    for command in ("wb", hole), ("synth", "--src", hole, "--out", tmp_path / "other"):
        assert "hole.jpg" in cli(*command, code=1).err
    assert capfd.readouterr().err == ""


def test_a_long_pan_over_glints_without_tags_is_no_bracket():
    maker, glinting = FrameMaker(), np.where(np.random.default_rng(0).random((320, 320, 1)) < 0.008, 1, PHOTO)
    frames = [maker.make(str(k), to_depth(glinting[k : k + 96, k : k + 128], 8)) for k in range(30)]
    assert max(lights_of(frames).values()) == 1


def test_another_curve_is_undone_though_something_has_moved():
    first, second = PHOTO[:160, :160], PHOTO[:160, :160] ** (0.8, 0.85, 0.9)
    second[100:, :60] = 0.9
    reference, frame, wanted = (FrameMaker().make("", to_depth(x, 16)) for x in (first, second, first))
    even_tones(reference, {frame: SimpleNamespace(flow=torch.zeros(2, 20, 20), gain=0.9)})
    assert ((0.9 * frame.visible).sqrt() - wanted.visible.sqrt())[:100].abs().mean() < 0.004


def test_the_developed_recipe_trains_a_model_that_infer_takes(cli, tmp_path):
    photos = shoot(tmp_path / "photos", [PHOTO, coffee() / 255])
    sizes = (
        "fine=8",
        "coarse=8",
        "depths=[1]",
        "synthesis.frames=2",
        "validation_size=1",
        "synthesis.linear_share=0.5",
    )
    options = (
        "--init",
        "none",
        "--steps",
        2,
        "--batch",
        4,
        *(part for size in sizes for part in ("--set", size)),
    )
    cli("train", "developed", "--data", photos, "--out", tmp_path / "run", *options)
    cli(
        "infer", shoot(tmp_path / "shots", frames_of()), "-o", tmp_path / "a.png", "--model", tmp_path / "run"
    )
    assert read_picture(tmp_path / "a.png").pixels.shape == (96, 128, 3)
