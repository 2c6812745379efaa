"""perception_cases.csv holds results of the original code by Hold-Geoffroy et al."""

import csv
import json
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from burstsr_cli import engine
from burstsr_cli.engine import roll_measure
from burstsr_cli.engine.calib import perception
from burstsr_cli.engine.calib.camera import Camera
from burstsr_cli.engine.calib.perception import UNITS, counted_measure, measure
from burstsr_cli.engine.calib.records import Record
from burstsr_cli.engine.formats.images import read_rgb


def test_all_published_cases_match():
    with (Path(__file__).parent / "vectors/perception_cases.csv").open() as file:
        cases = list(csv.DictReader(file))
    found = [
        getattr(engine, f"{case['parameter']}_measure")(float(case["value"]), float(case["error"]))
        for case in cases
    ]
    assert len(cases) == 160
    np.testing.assert_array_equal(found, [float(case["measure"]) for case in cases])


def test_scalars_and_arrays():
    assert roll_measure(15, 5) == 62.34 and isinstance(roll_measure(15, 5), float)
    np.testing.assert_array_equal(
        roll_measure([[15], [99]], [0, 20, np.nan]), [[50, 99.19, np.nan], [np.nan] * 3]
    )


@given(st.sampled_from(list(UNITS)), st.floats(), st.floats())
def test_the_measure_is_in_range_inside_the_study_and_nan_outside(parameter, value, error):
    grid = perception.surface(parameter)
    inside = all(
        axis[0] - 1e-10 <= x <= axis[-1] + 1e-10 for x, axis in ((value, grid.values), (error, grid.errors))
    )
    result = measure(parameter, value, error)
    assert 50 <= result <= 100 if inside else math.isnan(result)


@pytest.mark.parametrize(
    "errors",
    ["--error -5,0,25", "--error -5 0 25", "--error=-5 --error 0 --error 25", "--error -5, 0, 25"],
)
def test_lists_in_each_spelling(cli, errors):
    result = json.loads(cli("calib", "measure", "roll", "--value", "-15", *errors.split(), "--json").out)
    assert result["measure"] == [roll_measure(-15, -5), 50, None]


def test_plain_output(cli):
    out = cli("calib", "measure", "roll", "--value", 15, "--error", "0,5,10,15,20,25").out
    assert out.split() == ["50.0", "62.34", "74.68", "87.15", "99.19", "nan"]


@pytest.mark.parametrize(
    "args",
    ["roll --value 1,2 --error 1,2,3", "roll --value x --error 1", "roll --value 1", "--value 1 --error 1"],
)
def test_bad_usage(cli, args):
    cli("calib", "measure", *args.split(), code=2)


def write_records(folder, cameras):
    folder.mkdir()
    for name, camera in cameras.items():
        (folder / f"{name}.json").write_bytes(Record("p", f"{name}.jpg", camera).encode())


@pytest.fixture
def score(cli, tmp_path):
    """Truth: a pinhole that sees 90 degrees, and a fisheye that sees 180."""
    truth = {
        "v1.2-0": Camera(800, 400, 400, 0, math.atan(0.25), math.radians(15)),
        "b-1": Camera(800, 400, 400, 0, 0, 0, 1),
    }
    write_records(tmp_path / "truth", truth)

    def run(text, *args, code=0):
        if text is not None:
            (tmp_path / "pred.csv").write_text(text, "utf-8", newline="")
        pred = tmp_path / ("pred" if text is None else "pred.csv")
        return cli("calib", "measure", "--pred", pred, "--truth", tmp_path / "truth", *args, code=code)

    return run


CLEAN = "name,pitch,roll_deg,hfov,distortion\nb-1,0,0,180,1\nv1.2-0,0,10,60.0,0\n"


@pytest.mark.parametrize(
    "text",
    [
        None,
        CLEAN,
        "\ufeffResults\r\n\r\nImage;Pitch (°);Roll [degrees];HFOV (deg);Xi\r\n;;;;\r\n"
        "C:\\crops\\v1.2-0.JPG;0;10,0;60;0\r\nb-1.jpg;0;0;180;1\r\n",
        "file\tmidpoint\troll\tf_px\twidth\theight\tspherical_distortion\n"
        "v1.2-0\t0\t0.1745329252\t346.4101615\t400\t200\t0\nb-1\t0\t0\t200\t400\t200\t1\n",
    ],
    ids=["records", "csv", "spreadsheet", "other size"],
)
def test_a_method_is_scored_in_the_studys_terms(score, tmp_path, text):
    estimate = Camera(800, 400, 400 * 3**0.5, 2, 0, math.radians(10))
    write_records(tmp_path / "pred", {"v1.2-0": estimate, "b-1": Camera(800, 400, 400, 0, 0, 0, 1)})
    result = json.loads(score(text, "--json").out)
    pitch, roll, hfov, distortion = (result["parameters"][name] for name in UNITS)
    assert result["names"] == ["b-1", "v1.2-0"]
    assert pitch["error"] == pytest.approx([0, 0.25]) and pitch["measure"][1] == measure("pitch", 0.25, 0.25)
    assert roll["measure"] == [50, 62.34] and roll["mean_error"] == pytest.approx(2.5)
    assert hfov["value"] == pytest.approx([180, 90]) and hfov["outside"] == 1
    assert hfov["mean_measure"] == measure("hfov", 90, 30)
    assert distortion["mean_error"] == 0


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("b-1,", "c,", "no prediction for 1 of 2: b-1"),
        ("b-1,", "v1.2-0.jpg,", "given twice"),
        ("roll_deg", "roll", "line 3: roll 10 is too large for radians"),
        ("60.0", "1.05", "looks like radians"),
        ("60.0", "nan", "not a number"),
        ("60.0", "200", "line 3: no camera"),
        ("hfov,distortion\nb-1,0,0,180", 'f_px,distortion\nb-1,0,0,"1,137"', "1.137 px does not fit"),
        ("distortion", "k1", "has no distortion"),
        ("60.0,0", "60.0,", "line 3: has no distortion"),
    ],
)
def test_an_unclear_table_is_an_error(score, old, new, cause):
    assert cause in score(CLEAN.replace(old, new), code=1).err


def test_a_table_with_no_distortion_column_is_a_pinholes(score):
    table = "name,pitch,roll_deg,f_px{}\nb-1,0,0,300{}\nv1.2-0,0.1,10,500{}\n"
    assert (
        score(table.format("", "", ""), "--json").out == score(table.format(",xi", ",0", ",0"), "--json").out
    )


@given(st.sampled_from(list(UNITS)), st.floats(0, 1), st.sampled_from([-1, 1]))
def test_a_larger_error_never_counts_for_less(parameter, place, sign):
    grid = perception.surface(parameter)
    errors = sign * np.linspace(0, 1.5, 200) * grid.errors[-1]
    values = np.full(200, grid.values[0] + place * np.ptp(grid.values))
    counted, published = counted_measure(parameter, values, errors), measure(parameter, values, errors)
    assert (np.diff(counted) >= 0).all() and counted[-1] == 100
    inside = ~np.isnan(published)
    np.testing.assert_allclose(counted[inside], np.maximum.accumulate(published[inside]), atol=0.7)


def test_a_method_that_is_far_off_ranks_last(cli, tmp_path):
    def roll_summary(errors):
        for name, rolls in ("truth", truths), ("pred", truths - errors):
            rows = [f"{index},0,{roll},60" for index, roll in enumerate(rolls)]
            (tmp_path / f"{name}.csv").write_text("\n".join(["name,midpoint,roll_deg,hfov", *rows]))
        files = "--pred", tmp_path / "pred.csv", "--truth", tmp_path / "truth.csv"
        return json.loads(cli("calib", "measure", "roll", *files, "--json").out)["parameters"]["roll"]

    truths = np.array([5.0] * 20 + [40.0])  # the last lies outside the study
    terrible, fair = roll_summary(np.array([0] + [30] * 20)), roll_summary(np.full(21, 5))
    assert (terrible["mean_measure"], terrible["outside"], terrible["beyond"]) == (97.5, 1, 19)
    assert (fair["outside"], fair["beyond"]) == (1, 0)
    assert fair["mean_measure"] == pytest.approx(roll_measure(5, 5))


def test_table_csv_and_plot(score, tmp_path):
    out = score(CLEAN, "--csv", tmp_path / "each.csv", "--plot", tmp_path / "plot.png").out
    assert " ".join(out.splitlines()[2].split()) == "roll degrees 2.5 2.5 56.17 0 of 2 0 of 2"
    rows = list(csv.DictReader((tmp_path / "each.csv").read_text().splitlines()))
    assert (rows[1]["name"], rows[1]["roll_measure"], rows[0]["hfov_measure"]) == ("v1.2-0", "62.34", "")
    assert (read_rgb(tmp_path / "plot.png") == (255, 0, 0)).all(2).any()  # the point outside the study
    assert "is an input" in score(CLEAN, "--csv", tmp_path / "pred.csv", "--overwrite", code=1).err
