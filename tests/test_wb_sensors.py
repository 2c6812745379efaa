"""`burstsr wb` on a sensor's data: blown areas, shading, a set's levels, and the light's temperature."""

import json
import struct

import numpy as np
import pytest
from PIL import TiffTags
from PIL.ExifTags import Base as Tag
from scipy.io import savemat
from test_wb import CANON, LIGHT, found, save, scene

from burstsr_cli.engine.colour.angles import angular_error
from burstsr_cli.engine.colour.temperature import temperature
from burstsr_cli.engine.formats.camera.dng import colour_tags, write_mosaic_dng
from burstsr_cli.engine.formats.datasets.illuminant_sets import read_labels
from burstsr_cli.engine.formats.images import read_rgb

CIE_A, D50, D65 = (1.0985, 1, 0.35585), (0.96422, 1, 0.82521), (0.95047, 1, 1.08883)


def save_raw(path, image, gains=(1, 1, 1), tags=None):
    mosaic = np.empty(image.shape[:2], np.uint16)
    for row, column in np.ndindex(2, 2):
        mosaic[row::2, column::2] = 256 + 3839 * image[row::2, column::2, row + column].clip(0, 1)
    with path.open("wb") as file:
        write_mosaic_dng(file, mosaic, 256, 4095, colour_tags(CANON, np.array(gains)) | (tags or {}))
    return path


@pytest.mark.parametrize("method", ["learned", "white-patch", "grey-edge"])
@pytest.mark.parametrize("edge", [84, 85])
def test_a_blown_sky_counts_for_no_more_than_a_black_one(cli, tmp_path, method, edge):
    for name, level in ("black", 0), ("blown", 4):
        image = scene(side=256) / 2
        image[:edge] = level * LIGHT
        save_raw(tmp_path / f"{name}.dng", image, 1 / LIGHT)
    lights = found(cli, tmp_path, "--method", method)
    assert angular_error(lights["black"], lights["blown"]) < 0.5


def test_a_gain_map_undoes_the_lens_shading(cli, tmp_path):
    """Red falls to a half towards the right edge, and the map doubles it there."""
    image = np.full((64, 64, 3), LIGHT / 2)
    image[..., 0] /= 1 + (np.arange(64) + 0.5) / 64
    red_map = struct.pack(">10I4dI4f", 0, 0, 64, 64, 0, 1, 2, 2, 2, 2, 1, 1, 0, 0, 1, 1, 2, 1, 2)
    opcodes = struct.pack(">5I", 1, 9, 0x01030000, 0, len(red_map)) + red_map
    photo = save_raw(tmp_path / "a.dng", image, tags={Tag.OpcodeList2: (TiffTags.UNDEFINED, opcodes)})
    light = found(cli, photo, "--method", "grey-world", "-o", tmp_path / "a.png")["a"]
    assert angular_error(light, LIGHT) < 0.3 and np.ptp(read_rgb(tmp_path / "a.png")[4:-4, 4:-4]) <= 3


@pytest.mark.parametrize(("xyz", "kelvin", "tint"), [(CIE_A, 2856, 0), (D50, 5003, 10), (D65, 6504, 10)])
def test_a_raw_files_light_is_given_in_kelvin_and_tint(cli, tmp_path, xyz, kelvin, tint):
    seen = CANON @ xyz
    photo = save_raw(tmp_path / "a.dng", np.full((64, 64, 3), seen / seen.max() / 2))
    entry = json.loads(cli("wb", photo, "--method", "grey-world", "--json").out)["images"]["a"]
    assert entry["kelvin"] == pytest.approx(kelvin, rel=0.01) and entry["tint"] == pytest.approx(tint, abs=1)


def test_a_colour_far_from_any_lamp_has_no_temperature():
    assert temperature(np.array([0.36, 0.72, 0.12])) is None and temperature(np.array([0.9, 1, 3])) is None


def test_the_report_names_the_method_and_says_what_it_cannot_know(cli, tmp_path):
    photo = save(tmp_path / "a.png", scene())
    result = json.loads(cli("wb", photo, "--method", "fc4", "--json", "--csv", tmp_path / "a.csv").out)
    entry = result["images"]["a"]
    assert (result["method"], entry["model"], entry["kelvin"]) == ("learned", "wb-universal", None)
    assert 0 < entry["uncertainty"] < 3 and f"{entry['uncertainty']} deg" in cli("wb", photo).out
    header, row = (tmp_path / "a.csv").read_text().splitlines()
    assert header == "name,r,g,b,kelvin,tint,uncertainty" and row.endswith(f",,,{entry['uncertainty']}")


def test_no_strength_leaves_the_cameras_own_balance(cli, tmp_path):
    photo = save_raw(tmp_path / "a.dng", scene(), gains=(2.4, 1, 1.2))
    entry = json.loads(cli("wb", photo, "--strength", 0, "--json").out)["images"]["a"]
    assert entry["gains"] == pytest.approx([2.4, 1, 1.2], rel=1e-3)


def test_a_sets_levels_and_chart_apply_to_its_photos(cli, tmp_path):
    image = scene()
    image[20:60, 30:90] = 0.9, 0, 0
    photo = save(tmp_path / "nus/PNG/Canon600D_0001.PNG", image * 13000 + 2048, 1)
    labels = {"groundtruth_illuminants": [[1, 1, 1]], "CC_coords": [[21, 60, 31, 90]]}
    savemat(tmp_path / "nus/Canon600D_gt.mat", labels | {"darkness_level": 2048, "saturation_level": 15303})
    (tmp_path / "nus/notes.csv").write_text("not,labels\n")
    own = save(tmp_path / "own/a.png", scene() * 13000 + 2048, 1)
    (tmp_path / "own/lights.csv").write_text("name,r,g,b,black\na,1,1,1,2048\n")

    def error(*args):
        (light,) = found(cli, *args, "--method", "grey-world").values()
        return angular_error(light, LIGHT)

    assert max(map(error, (tmp_path / "nus", photo.parent, photo, own))) < 0.5
    assert error(photo, "--black", 0) > 3
    (tmp_path / "nus/Canon600D_gt.mat").write_text("cut")
    assert "Canon600D_gt.mat" in cli("wb", photo, "--method", "grey-world").err


def test_a_cameras_name_counts_in_any_letter_case(cli, tmp_path):
    (tmp_path / "t.csv").write_text("name,camera,r,g,b\na,Canon,1,0,0\nb,canon,1,0,0\n")
    (tmp_path / "p.csv").write_text("name,r,g,b\na,1,1,0\nb,0,1,0\n")
    result = json.loads(cli("score", "--track", "wb", tmp_path / "p.csv", tmp_path / "t.csv", "--json").out)
    assert "mean_over_cameras" not in result
    assert all(label.is_from("CAN*") for label in read_labels(tmp_path / "t.csv"))


def test_scoring_two_tables_ignores_the_pictures_nearby(cli, tmp_path):
    for name in "p.csv", "t.csv":
        (tmp_path / name).write_text("name,r,g,b\na,1,1,1\n")
    for folder in "holiday", "work":
        save(tmp_path / folder / "a.png", scene())
    result = json.loads(cli("score", "--track", "wb", tmp_path / "p.csv", tmp_path / "t.csv", "--json").out)
    assert (result["count"], result["mean"]) == (1, 0)
