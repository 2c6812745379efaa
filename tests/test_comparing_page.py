"""The manual's page from photos to a LaTeX table, run as it is written, on less data."""

import re
import shlex
import sys
from pathlib import Path

import torch
from skimage.data import astronaut
from test_lpips import stand_ins

from burstsr_cli.engine.formats.images import encode_rgb

PAGE = (Path(__file__).parents[1] / "docs" / "comparing.md").read_text("utf-8")
# An option that is given again replaces the page's.
SMALLER = {
    "synth": ["--count", 2, "--size", 128, "--frames", 5],
    "train": ["--steps", 1, "--set", "synthesis={size: 64, frames: 2}", "--set", "validation_size=1"],
}


def blocks(language):
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE))


def test_the_page_gives_a_table_of_three_methods(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for number, split in enumerate(["train", "train", "test"]):
        (folder := tmp_path / "photos" / split).mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.jpg").write_bytes(encode_rgb(astronaut()[100 * number :][:300], ".jpg"))
    for name, weights in stand_ins().items():  # so that the page's download finds them installed
        torch.save(weights, f"{name}.pth")
        cli("download", name, "--from", f"{name}.pth")
    Path("mine.py").write_text(blocks("python"))

    for line in blocks("sh").replace("\\\n", "").splitlines():
        command, _, target = line.partition(" > ")
        program, *args = shlex.split(command)
        assert program == "burstsr"
        printed = cli(*args, *SMALLER.get(args[0], [])).out
        if target:
            Path(target).write_text(printed)

    lines = Path("table.tex").read_text().splitlines()
    assert (lines[0], lines[-1]) == (r"\begin{table*}", r"\end{table*}")
    header, *rows = (
        [cell.strip() for cell in line[:-2].split("&")] for line in lines if line.endswith(r"\\")
    )
    table = {row[0]: dict(zip(header, row, strict=True)) for row in rows}
    assert list(table) == ["Bilinear", "Ours", "Ours, 4 frames", "Average"]
    assert (table["Ours"]["Params (M)"], table["Average"]["Params (M)"]) == ("6.62", "0.113")
    assert float(table["Ours"]["MACs (G)"]) > float(table["Ours, 4 frames"]["MACs (G)"])
    assert float(table["Average"]["Time (ms)"]) > 0 and float(table["Average"]["LPIPS"]) > 0
    assert re.fullmatch(r"\$-\S+\$ \[\S+, \S+\]", table["Average"]["PSNR vs. Ours"])
    assert Path("figure/0001_20_30_64x48/row.png").exists() and "shot_noise" in Path("scores.csv").read_text()
