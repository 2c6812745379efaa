"""One picture of many crops, each with its horizon drawn from its record."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from burstsr_cli.engine.calib.records import Record
from burstsr_cli.engine.calib.rendering import MAX_SIDE
from burstsr_cli.engine.formats.images import read_rgb, to_float
from burstsr_cli.engine.formats.pictures.reading import to_integers
from burstsr_cli.engine.reports.pictures import GAP, PAPER, side_by_side
from burstsr_cli.engine.runtime.parallel import thread_map

CELL_WIDTH, CELL_HEIGHT = 300, 225
COLUMNS, MAX_CROPS = 7, 84
HORIZON = (255, 40, 40)
CAPTION_LETTERS = 28


def thumbnail(record: Record, folder: Path) -> np.ndarray:
    camera = record.camera
    scale = min(CELL_WIDTH / camera.width, CELL_HEIGHT / camera.height)
    size = np.maximum(np.rint(scale * np.array([camera.width, camera.height])), 1).astype(int)
    picture = read_rgb(folder / record.name, MAX_SIDE**2)
    small = to_integers(to_float(cv2.resize(picture, size.tolist(), interpolation=cv2.INTER_AREA)))
    line = ((camera.horizon() + 0.5) * scale - 0.5).clip(-1e6, 1e6)
    cv2.polylines(small, [np.rint(line * 16).astype(np.int32)], False, HORIZON, 1, cv2.LINE_AA, shift=4)
    cell = np.full((CELL_HEIGHT + GAP, CELL_WIDTH, 3), PAPER, np.uint8)
    cell[: size[1], : size[0]] = small
    return cell


def contact_sheet(records: Sequence[Record], folder: Path) -> np.ndarray:
    """8-bit RGB, of the crops in `folder`. Of many crops, it shows some from all over the list."""
    shown = [
        records[i] for i in np.linspace(0, len(records) - 1, min(len(records), MAX_CROPS)).round().astype(int)
    ]
    cells = [
        side_by_side({Path(record.name).stem[-CAPTION_LETTERS:]: cell})
        for record, cell in zip(shown, thread_map(lambda record: thumbnail(record, folder), shown))
    ]
    columns = min(COLUMNS, len(cells))
    cells += [np.full_like(cells[0], PAPER)] * (-len(cells) % columns)
    cells = [np.pad(cell, ((0, 0), (0, GAP), (0, 0)), constant_values=PAPER) for cell in cells]
    return np.vstack([np.hstack(cells[first : first + columns]) for first in range(0, len(cells), columns)])
