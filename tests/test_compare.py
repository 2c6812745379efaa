"""Several methods side by side: their table, their differences, their crops and the report."""

import csv
import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import cv2
import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from skimage.data import astronaut
from stored_sets import burstsr_burst, challenge_set, scene, write_png

from burstsr_cli.engine.burst.jobs.merge_log import record_merge
from burstsr_cli.engine.reports.cases import choose_cases, telling_region
from burstsr_cli.engine.reports.noise import Noise, noise_bands
from burstsr_cli.engine.reports.standings import paired_difference

SHOT = [0.0002, 0.001, 0.002, 0.004, 0.01]
FLAW = np.s_[:, 70:80, 100:110]  # where the rival goes wrong


@pytest.fixture
def methods(tmp_path, monkeypatch):
    """`pred` is off by (i + 1) / 128, and `rival` by a quarter more, and by much more at its flaw."""
    monkeypatch.chdir(tmp_path)
    challenge_set(tmp_path / "set", count=5, side=192)
    for index, shot in enumerate(SHOT):
        image = np.round(scene(index, 192) * 2**14) + 160 * (index + 1)
        image[FLAW] *= 0.5
        write_png(tmp_path / f"rival/{index:04d}.png", image)
        levels = {"shot_noise_level": shot, "read_noise_level": shot**2, "cam2rgb": np.eye(3).tolist()}
        levels |= {"red_gain": 1, "blue_gain": 1}
        Path(f"set/gt/{index:04d}/meta_info.json").write_text(json.dumps(levels))
    return "score", "pred", "rival", "set"


@given(st.integers(0, 999), st.integers(2, 40))
def test_the_interval_is_scipy_s_for_paired_samples(seed, count):
    first, second = np.random.default_rng(seed).normal(40, 3, (2, count))
    expected = scipy.stats.ttest_rel(first, second).confidence_interval(0.95)
    assert paired_difference(first, second) == pytest.approx(((first - second).mean(), *expected))


def test_every_method_and_every_pair(cli, methods):
    result = json.loads(cli(*methods, "--json").out)
    assert list(result["methods"]) == ["Bilinear", "pred", "rival"] and len(result["differences"]) == 3
    alone = json.loads(cli("score", "rival", "set", "--json").out)
    assert result["methods"]["rival"]["images"] == alone["images"]
    (pair,) = (
        found for found in result["differences"] if (found["first"], found["second"]) == ("pred", "rival")
    )
    scores = (
        [image["psnr"] for image in result["methods"][name]["images"].values()] for name in ("pred", "rival")
    )
    assert tuple(pair["psnr"].values()) == pytest.approx(paired_difference(*scores)) and "ssim" in pair
    assert re.search(rf"pred - rival +\+{pair['psnr']['mean']:.2f} \[", cli(*methods).out)

    single = json.loads(cli("score", "pred/0000.png", "rival/0000.png", "set/gt/0000", "--json").out)
    assert "pred/0000.png" in single["methods"] and single["differences"][0]["psnr"]["low"] is None
    shutil.move("set/bursts", "elsewhere")
    assert "no bilinear baseline" in cli(*methods).err
    assert "Bilinear" in cli(*methods, "--bursts", "elsewhere").out


@pytest.mark.parametrize(("kind", "tolerance"), [("challenge", 0.001), ("handheld", 0.5)])
def test_the_baseline_is_the_one_that_infer_makes(cli, tmp_path, monkeypatch, kind, tolerance):
    monkeypatch.chdir(tmp_path)
    cv2.imwrite("photo.png", astronaut())
    cli("synth", "--src", "photo.png", "--out", "set", "--kind", kind, "--size", 128, "--frames", 1)
    for name in ("a", "b"):
        cli("infer", "set", "--model", "baseline", "--out", name)
    found = json.loads(cli("score", "a", "b", "set", "--json").out)["methods"]
    assert found["Bilinear"]["mean"] == pytest.approx(found["a"]["mean"], abs=tolerance)


def test_real_bursts_count_for_all_methods_or_none(cli, tmp_path):
    for index, truth in enumerate([scene(0), scene(1), scene(2) * 0]):
        burstsr_burst(tmp_path / f"val/0001_{index:04d}", scene(index), truth)
        write_png(tmp_path / f"pred/0001_{index:04d}.png", scene(index) * 2**14)
    run = cli("score", "--track", "real", tmp_path / "pred", tmp_path / "val", "--table", "markdown")
    assert "0001_0002 is left out" in run.err and "over 2 images" in run.out and "| Bilinear" in run.out


def test_the_tables_hold_infer_s_record_and_keep_names_as_text(cli, methods):
    record_merge(Path("pred"), 0.1234, "cpu", "mine", parameters=6_610_000, multiply_adds=31 * 10**9)
    args = (*methods, "--name", r"a_b & 5% \input{x}", "--name", "[x] | <b>\n")
    run = cli(*args, "--table", "latex")
    lines = [
        [cell.strip() for cell in line[:-2].split(" & ")]
        for line in run.out.splitlines()
        if line.endswith(r"\\")
    ]
    assert [len(line) for line in lines] == [7] * 4 and "{lrrrrrr}" in run.out
    assert lines[2][0] == r"a\_b \& 5\% \textbackslash{}input\{x\}" and lines[2][3:] == [
        "--",
        "6.61",
        "31",
        "123",
    ]
    assert [line[1].startswith(r"\textbf{") for line in lines[1:]] == [True, False, False] and lines[3][
        0
    ] == r"{[}x] \textbar{} \textless{}b\textgreater{}?"
    assert re.fullmatch(r"\$-[\d.]+\$ \[\$-[\d.]+\$, \$[+-][\d.]+\$\]", lines[3][3])
    assert "no size or time for [x]" in run.err
    lines = cli(*args, "--table", "markdown", "--against", "bilinear").out.splitlines()
    assert {len(re.split(r"(?<!\\)\|", line)) for line in lines[:5]} == {9} and "vs. Bilinear" in lines[0]
    for wrong in (
        ("--name", "one"),
        ("--against", "nobody"),
        ("--table", "latex", "--json"),
        ("--by-noise",),
    ):
        assert not cli(*methods, *wrong, code=2).out
    assert "twice" in cli("score", "pred", "./pred", "set", code=2).err


def test_results_break_down_by_noise(cli, methods):
    found = json.loads(cli(*methods, "--json", "--csv", "all.csv").out)["methods"]["pred"]["by_noise"]
    assert [band["count"] for band in found.values()] == [1, 2, 2]
    assert found["0.0005 to 0.0025"]["psnr"] == pytest.approx(np.mean(-20 * np.log10([2 / 128, 3 / 128])))
    rows = list(csv.DictReader(Path("all.csv").read_text().splitlines()))
    assert [float(row["shot_noise"]) for row in rows if row["method"] == "rival"] == SHOT
    assert rows[0]["noise_band"] == "below 0.0005"
    assert "above 0.0025 (n = 2)" in cli(*methods, "--table", "markdown", "--by-noise").out
    assert "above 0.0025 (n = 2)" in cli("score", "pred", "set").out
    fixed = {name: Noise(shot, 0) for name, shot in zip("abcd", (0.004, 0.003, 0.004, 0.003))}
    assert noise_bands(fixed) == {"0.003": ["b", "d"], "0.004": ["a", "c"]}


def test_cases_and_the_region_where_methods_differ():
    assert choose_cases(list("abcdefg"), 2, 1, 2) == {
        "worst": ["a", "b"],
        "typical": ["d"],
        "best": ["g", "f"],
    }
    pictures = np.zeros((2, 300, 400, 3), np.uint8)
    pictures[0, 150:246, 200:296] = pictures[0, :40] = 9
    assert telling_region(pictures, 40) == (200, 150, 96, 96)


def test_crops_for_a_figure(cli, methods):
    for _ in range(2):
        cli(*methods, "--crops", "figure", "--crop", "0001:96,64,32,24")
    crops = {path.stem: cv2.imread(str(path)) for path in Path("figure/0001_96_64_32x24").iterdir()}
    assert sorted(crops) == ["1-Bilinear", "2-pred", "3-rival", "4-Truth", "row", "whole"]
    assert np.array_equal(crops["4-Truth"][::12, ::12][2:-2, 2:-2], crops["whole"][66:86, 98:126])
    darker = (crops["3-rival"] < crops["4-Truth"]).all(2)[::12, ::12]
    assert darker[6:16, 4:14].all() and darker.sum() == 100
    cli(*methods, "--crops", "usual")
    assert [path.name[:4] for path in sorted(Path("usual").iterdir())] == ["0000", "0002", "0004"]
    for crop in ("0009", "0001:180,0,32,32"):
        assert "--crop" in cli(*methods, "--crops", "wrong", "--crop", crop, code=2).err


# Uses the page as a reader would, and leaves what it saw in the page's title.
READER = """<script type="module">addEventListener("load", () => {
const shown = () => [...document.querySelectorAll("section")].filter(section => section.offsetHeight);
const seen = { groups: {} };
for (const tab of document.querySelectorAll("nav button")) {
  tab.click();
  seen.groups[tab.dataset.group] = shown().map(section => section.dataset.name);
}
const [section] = shown(), [whole, ...views] = section.querySelectorAll(".view");
function regions() {
  return views.map(view => {
    const frame = view.getBoundingClientRect(), image = view.firstChild.getBoundingClientRect();
    const region = [frame.left - image.left, frame.top - image.top, frame.width];
    return region.map(x => Math.round(192 * x / image.width));
  });
}
function press(type, view, x, y) {
  const box = view.getBoundingClientRect();
  const at = { clientX: box.left + x * box.width, clientY: box.top + y * box.height };
  view.dispatchEvent(new PointerEvent(type, { buttons: 1, ...at }));
}
seen.captions = [...section.querySelectorAll("figcaption")].map(caption => caption.textContent);
seen.first = regions();
Object.assign(section.querySelector("input"), { value: 3 }).dispatchEvent(new Event("input"));
press("pointerdown", whole, 0.25, 0.75);
seen.clicked = regions();
press("pointerdown", views[1], 0.75, 0.5);
press("pointermove", views[1], 0.25, 0.5);
seen.dragged = regions();
seen.option = section.querySelector("code").textContent;
HTMLAnchorElement.prototype.click = function () { seen.saved = [this.download, this.href.slice(0, 14)]; };
section.querySelector("button").click();
document.title = JSON.stringify(seen);
});</script>"""


def in_chromium(page, profile):
    """The page's title, once its scripts have run."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on the PATH")
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking"]
    flags += ["disable-component-update", "disable-sync", f"user-data-dir={profile}", "window-size=1400,900"]
    flags += ["dump-dom"] + ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [chromium, *(f"--{flag}" for flag in flags), page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    return html.unescape(re.search("<title>(.*)</title>", dom)[1])


def test_the_report_in_a_browser(cli, methods, tmp_path):
    hostile = "</script><img src=x onerror='document.body.remove()'>"
    cli(*methods, "--report", "report.html", "--name", "Ours", "--name", hostile)
    page = Path("report.html").read_text()
    assert not re.search("https?:", page)
    Path("used.html").write_text(page + READER)
    seen = json.loads(in_chromium(tmp_path / "used.html", tmp_path / "profile"))

    assert seen["groups"] == {
        "worst": ["0004", "0003"],
        "typical": ["0002", "0001"],
        "best": ["0001", "0000"],
    }
    names = ["Whole picture", "Bilinear PSNR", "Ours PSNR 36.12 dB", hostile, "Truth"]
    assert all(caption.startswith(name) for caption, name in zip(seen["captions"], names, strict=True))
    left, top, side = seen["first"][0]
    assert seen["first"] == [[left, top, 96]] * 4 and left <= 100 <= left + side - 10 and top <= 70
    assert np.allclose(seen["clicked"], [[36, 132, 24]] * 4, atol=1)
    assert np.allclose(seen["dragged"], [[48, 132, 24]] * 4, atol=1)
    assert seen["option"] == "--crop 0001:{},{},24,24".format(*seen["dragged"][0])
    assert seen["saved"] == ["0001.png", "data:image/png"]
