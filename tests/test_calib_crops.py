import json
import math
import shutil

import cv2
import numpy as np
import OpenEXR
import pytest

from burstsr_cli.engine.formats.images import read_rgb
from burstsr_cli.engine.formats.panoramas import read_panorama

SCENE = cv2.resize(np.random.default_rng(0).integers(30, 226, (8, 16, 3), np.uint8), (256, 128))
VIEW = {"yaw": 1, "pitch": 0.1, "roll": 0, "f_px": 50, "height": 30, "width": 40, "spherical_distortion": 0.2}


def save(path, image=SCENE):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".exr":
        OpenEXR.File({}, {"RGB": np.ascontiguousarray(image[..., ::-1])}).write(str(path))
    else:
        path.write_bytes(cv2.imencode(path.suffix, image)[1])


def flat(level, height=16):
    return np.full((height, 2 * height, 3), level, np.uint8)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def crops(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "panos/hall.png")
    return lambda *args, out="out", code=0: cli(
        "calib", "crops", "--panos", "panos", "--out", out, *args, code=code
    )


@pytest.fixture
def record(tmp_path):
    def write(file, panorama="hall", name=None, **changes):
        path = tmp_path / "records" / f"{file}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps([panorama, name or f"{path.stem}.png", VIEW | changes]))
        return path

    return write


def test_the_default_is_the_published_form(crops, tmp_path):
    crops()
    assert set(contents(tmp_path / "out")) == {f"hall-{i}.{end}" for i in range(7) for end in ("jpg", "json")}
    panorama, name, fields = json.loads((tmp_path / "out/hall-3.json").read_text())
    assert (panorama, name) == ("hall", "hall-3.jpg")
    assert " ".join(fields) == (
        "yaw pitch roll vfov focal_length_35mm_eq f_px height width spherical_distortion offset"
    )
    assert read_rgb(tmp_path / "out" / name).shape == (fields["height"], fields["width"], 3)
    assert min(fields["height"], fields["width"]) == 1024


def test_a_seed_gives_the_same_files_whatever_the_workers_and_the_other_panoramas(crops, tmp_path):
    crops("--size", 32, "--workers", 1, out="a")
    save(tmp_path / "panos/a bridge.jpg")
    crops("--size", 32, "--workers", 3, out="b")
    crops("--size", 32, "--seed", 1, out="c")
    first = contents(tmp_path / "a").items()
    assert first < contents(tmp_path / "b").items() and not first & contents(tmp_path / "c").items()


def test_a_replay_gives_the_same_files(crops, tmp_path):
    save(tmp_path / "panos/été [2]/v1.2_2k.hdr.JPG")
    save(tmp_path / "panos/other/hall.png", SCENE[::-1])
    crops("--size", 32, "--count", 2, out="a")
    crops("--metadata", "a", out="b")
    assert contents(tmp_path / "a") == contents(tmp_path / "b") and len(contents(tmp_path / "a")) == 12
    assert (tmp_path / "a/v1.2_2k.hdr-1.jpg").exists()


def test_a_second_run_skips_and_another_seed_needs_overwrite(crops, tmp_path):
    crops("--size", 32, out="panos/out")
    (tmp_path / "panos/out/hall-2.jpg").unlink()
    assert crops("--size", 32, out="panos/out").out.startswith("1 crop written")
    assert "--overwrite" in crops("--size", 32, "--seed", 1, out="panos/out", code=1).err


def test_records_can_be_replayed_into_their_own_folder(crops, record, tmp_path):
    before = record("a").read_bytes()
    crops("--metadata", "records", out="records")
    assert contents(tmp_path / "records").keys() == {"a.json", "a.png"}
    assert (tmp_path / "records/a.json").read_bytes() == before


def test_a_replay_at_another_size_and_format_keeps_the_view(crops, record, tmp_path):
    record("a")
    crops("--metadata", "records", "--size", 60, "--format", "webp")
    _, name, fields = json.loads((tmp_path / "out/a.json").read_text())
    assert (name, fields["f_px"], read_rgb(tmp_path / "out/a.webp").shape) == ("a.webp", 100, (60, 80, 3))


def test_panoramas_are_matched_by_their_whole_name(crops, record, tmp_path):
    for name, level, height in [
        ("yard_2", 10, 16),
        ("deep/yard_1k", 20, 16),
        ("Yard_8k", 30, 32),
        ("gate_2", 40, 16),
    ]:
        save(tmp_path / f"panos/{name}.png", flat(level, height))
    for name in ("yard", "yard_2", "yard_1k", "gate"):
        record(f"nested/{name}", name)
    assert "no panorama named 'gate'" in crops("--metadata", "records", code=1).err
    levels = {path.stem: read_rgb(path).mean() for path in (tmp_path / "out").glob("*.png")}
    assert levels == {"yard": 30, "yard_2": 10, "yard_1k": 20}
    save(tmp_path / "panos/copy/yard_8k.jpg")
    assert "could be" in crops("--metadata", "records/nested/yard.json", out="again", code=1).err


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"name": "../escaped.jpg"}, "plain file name"),
        ({"name": "..\\escaped.jpg"}, "plain file name"),
        ({"name": "/escaped.jpg"}, "plain file name"),
        ({"name": "run.sh"}, "must end in"),
        ({"name": "a.jpg"}, "same crop"),
        ({"width": 10**6}, "sides are"),
        ({"f_px": 0}, "f_px"),
        ({"yaw": math.nan}, "not finite"),
        ({"spherical_distortion": 3}, "distortion"),
    ],
)
def test_a_bad_record_is_named_and_the_rest_finish(crops, record, tmp_path, changes, cause):
    record("a"), record("bad", **changes)
    message = crops("--metadata", "records", code=1).err
    assert "bad.json" in message and cause in message
    assert set(contents(tmp_path / "out")) == {"a.png", "a.json"} and not list(tmp_path.rglob("*escaped*"))


def test_one_view_by_its_parameters(crops, tmp_path):
    panorama = flat(0, 180)
    cv2.circle(panorama, (270, 110), 3, (0, 0, 255), -1)  # 90 degrees to the right, and 20 down
    save(tmp_path / "panos/hall.png", panorama)
    crops("--yaw", 90, "--pitch", 20, "--hfov", 90, "--size", "64x48", out="view.png")
    assert read_rgb(tmp_path / "view.png")[24, 32].tolist() == [255, 0, 0]
    assert json.loads((tmp_path / "view.json").read_text())[2]["f_px"] == pytest.approx(32)


@pytest.mark.parametrize(
    "args",
    [
        "--size 0",
        "--size 20000",
        "--hfov 190",
        "--focal 0",
        "--yaw nan",
        "--yaw 1 --count 2",
        "--distortion 2",
    ],
)
def test_bad_usage(crops, args, tmp_path):
    crops(*args.split(), code=2)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".hdr", ".exr"])
def test_bad_panoramas_are_named_and_the_rest_finish(crops, tmp_path, suffix):
    image = SCENE.astype(np.float32) if suffix in (".hdr", ".exr") else SCENE
    panos = tmp_path / "panos"
    save(panos / f"square{suffix}", image[:, :128])
    save(panos / f"cut{suffix}", image)
    (panos / f"cut{suffix}").write_bytes((panos / f"cut{suffix}").read_bytes()[:1000])
    (panos / f"empty{suffix}").touch()
    (panos / f"text{suffix}").write_text("no picture")
    (panos / "._hall.png").write_text("clutter")
    (panos / "huge.hdr").write_bytes(b"#?RADIANCE\nFORMAT=32-bit_rle_rgbe\n\n-Y 40000 +X 80000\n")
    lines = crops("--size", 16, "--count", 1, "--preview", code=1).err.splitlines()
    causes = {"square": "2:1", "cut": "cut one", "empty": "empty", "text": "not a picture", "huge": "limit"}
    assert len(lines) == 5
    assert all(any(f"{name}." in line and cause in line for line in lines) for name, cause in causes.items())
    assert set(contents(tmp_path / "out")) == {"hall-0.jpg", "hall-0.json", "preview.jpg"}


def test_sixteen_bits_are_kept_where_the_format_can(crops, tmp_path):
    shutil.rmtree("panos")
    save(tmp_path / "panos/deep.tif", np.full((16, 32, 3), 30000, np.uint16))
    for kind, level in (("png", 30000), ("jpg", 117)):
        crops("--size", 16, "--count", 1, "--format", kind, "--preview", out=kind)
        assert (read_rgb(tmp_path / kind / f"deep-0.{kind}") == level).all()


def test_radiance_and_exr_are_tone_mapped_alike_at_any_exposure(tmp_path):
    radiance = (SCENE / 255).astype(np.float32) ** 2
    radiance[0, 0] = 5000
    save(tmp_path / "a.hdr", radiance * 300)
    radiance[0, 1:4] = [[np.inf], [np.nan], [-1]]
    save(tmp_path / "a.exr", radiance.astype(np.float16))
    hdr, exr = (read_panorama(tmp_path / name).astype(int) for name in ("a.hdr", "a.exr"))
    assert np.abs(hdr - exr)[1:].max() <= 4 and 90 < np.median(exr) < 125
    assert exr[0, :4, 0].tolist() == [255, 255, 0, 0]
    assert np.corrcoef(exr[1:, :, 0].ravel(), SCENE[1:, :, 2].ravel())[0, 1] > 0.98


def test_the_contact_sheet_draws_the_horizon_between_sky_and_ground(crops, tmp_path):
    panorama = flat((255, 0, 0), 512)
    panorama[256:] = (0, 255, 0)
    save(tmp_path / "panos/hall.png", panorama)
    crops("--pitch", 12, "--roll", -15, "--distortion", 0.6, "--size", 300, "--preview")
    sheet = read_rgb(tmp_path / "out/preview.jpg")[30:255, :300].astype(int)
    drawn, sky = sheet[..., 0].argmax(0), (sheet[..., 2] > sheet[..., 1]).sum(0)
    assert np.abs(drawn - sky).max() <= 2 and np.ptp(drawn) > 50


def test_real_panoramas(cli, data, tmp_path):
    cli("calib", "crops", "--panos", data / "panoramas", "--out", tmp_path, "--size", 64, "--count", 2)
    pictures = [read_rgb(path) for path in tmp_path.glob("*.jpg")]
    assert len(pictures) == 6 and all(
        30 < picture.mean() < 200 and picture.std() > 10 for picture in pictures
    )
