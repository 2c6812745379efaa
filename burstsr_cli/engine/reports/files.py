"""A score sheet as files: CSV, and one self-contained HTML page."""

import base64
from pathlib import Path

import cv2
import jinja2
import numpy as np

from burstsr_cli.engine.formats.images import encode_image
from burstsr_cli.engine.formats.tables import encode_table
from burstsr_cli.engine.reporting import QUIET, Reporter
from burstsr_cli.engine.reports.sheet import ScoreSheet
from burstsr_cli.engine.runtime.parallel import run_batch

TEMPLATE = Path(__file__).with_name("report.html")
MAX_PICTURE_SIDE = 1024
FULL_CHROMA = (cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444)


def encode_csv(sheet: ScoreSheet) -> bytes:
    """A row an image. Those left out have empty scores, and their cause in a last column."""
    header = ["name", *(column.key for column in sheet.columns)]
    rows: list[list[object]] = [[name, *map(float, values)] for name, values in sheet.images.items()]
    if sheet.left_out:
        header.append("left_out")
        rows = [[*row, ""] for row in rows]
        rows += [[name, *[""] * len(sheet.columns), cause] for name, cause in sheet.left_out.items()]
    return encode_table(header, rows)


def data_uri(picture: np.ndarray) -> str:
    if (shrink := MAX_PICTURE_SIDE / max(picture.shape)) < 1:
        picture = cv2.resize(picture, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA)
    content = encode_image(cv2.cvtColor(picture, cv2.COLOR_RGB2BGR), ".jpg", FULL_CHROMA)
    return "data:image/jpeg;base64," + base64.b64encode(content).decode()


def encode_report(sheet: ScoreSheet, pictured: int, reporter: Reporter = QUIET) -> bytes:
    """Every score, and the pictures of the `pictured` worst images."""
    gallery = {}
    if draw := sheet.pictures:
        gallery = dict(
            run_batch(
                "drawing the report",
                lambda name: {caption: data_uri(picture) for caption, picture in draw(name).items()},
                sheet.worst_first()[:pictured],
                reporter,
            )
        )
    template = jinja2.Template(TEMPLATE.read_text("utf-8"), autoescape=True, trim_blocks=True)
    return template.render(sheet=sheet, gallery=gallery).encode(errors="backslashreplace")
