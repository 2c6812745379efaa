"""Pictures for people to look at."""

from collections.abc import Mapping

import cv2
import numpy as np

GAP, CAPTION = 6, 30
PAPER, INK = 24, (235, 235, 235)


def side_by_side(panels: Mapping[str, np.ndarray]) -> np.ndarray:
    """8-bit RGB panels (H, W, 3) in a row, each under its caption."""
    height = max(len(panel) for panel in panels.values())
    columns = []
    for caption, panel in panels.items():
        column = np.full((CAPTION + height, panel.shape[1] + GAP, 3), PAPER, np.uint8)
        column[CAPTION : CAPTION + len(panel), :-GAP] = panel
        text = caption.encode(errors="replace").decode()  # OpenCV crashes on a name that is not UTF-8
        cv2.putText(column, text, (8, CAPTION - 10), cv2.FONT_HERSHEY_SIMPLEX, 0.55, INK, 1, cv2.LINE_AA)
        columns.append(column)
    return np.hstack(columns)[:, :-GAP]
