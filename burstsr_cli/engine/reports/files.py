"""Scores as files: CSV, and one self-contained HTML page."""

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import cv2
import jinja2
import numpy as np

from burstsr_cli.engine.formats.images import encode_image
from burstsr_cli.engine.formats.tables import encode_table
from burstsr_cli.engine.reporting import QUIET, Reporter
from burstsr_cli.engine.reports.sheet import ScoreSheet
from burstsr_cli.engine.reports.standings import Standings
from burstsr_cli.engine.reports.tables import main_table, noise_table, pairs_table
from burstsr_cli.engine.runtime.parallel import run_batch

MAX_PICTURE_SIDE = 1024
FULL_CHROMA = (cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444)


def csv_rows(sheet: ScoreSheet) -> list[dict[str, object]]:
    """A row an image. Those left out have no scores, but their cause."""
    band_of = {name: band for band, names in sheet.bands.items() for name in names}
    rows = []
    for name, values in sheet.images.items():
        row: dict[str, object] = {"name": name, **sheet.keyed(values)}
        if noise := sheet.noise.get(name):
            row |= {"shot_noise": noise.shot, "read_noise": noise.read, "noise_band": band_of[name]}
        rows.append(row)
    return rows + [{"name": name, "left_out": cause} for name, cause in sheet.left_out.items()]


def encode_csv(standings: Standings) -> bytes:
    """With several methods, each has its own rows, under its name in the first column."""
    several = len(standings.methods) > 1
    rows = [
        {"method": method.name, **row} if several else row
        for method in standings.methods
        for row in csv_rows(method.sheet)
    ]
    header = list(dict.fromkeys(key for row in rows for key in row))
    return encode_table(header, ([row.get(key, "") for key in header] for row in rows))


def data_uri(picture: np.ndarray) -> str:
    if (shrink := MAX_PICTURE_SIDE / max(picture.shape)) < 1:
        picture = cv2.resize(picture, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA)
    content = encode_image(cv2.cvtColor(picture, cv2.COLOR_RGB2BGR), ".jpg", FULL_CHROMA)
    return "data:image/jpeg;base64," + base64.b64encode(content).decode()


def encode_report(standings: Standings, groups: Mapping[str, list[str]], reporter: Reporter = QUIET) -> bytes:
    """Every score, and pictures of the images that `groups` name."""

    def draw(name: str) -> dict[str, Any]:
        case = standings.case(name)
        height, width = case.panels[-1].picture.shape[:2]
        panels = [(panel.caption, panel.scores, data_uri(panel.picture)) for panel in case.panels]
        return {"panels": panels, "view": {"width": width, "height": height, "focus": case.focus}}

    groups = groups if standings.has_pictures else {}
    pictured = [
        name for name in standings.sheet.worst_first() if any(name in names for names in groups.values())
    ]
    tables = main_table(standings), pairs_table(standings), noise_table(standings)
    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True
    )
    page = pages.get_template("report.html").render(
        standings=standings,
        sheet=standings.sheet,
        tables=[table for table in tables if table],
        groups=groups,
        gallery=dict(run_batch("drawing the report", draw, pictured, reporter)),
    )
    return page.encode(errors="backslashreplace")
