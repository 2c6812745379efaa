"""A burst's results as pictures, all under one exposure and the truth's colours."""

from collections.abc import Mapping

import cv2
import numpy as np

from burstsr_cli.engine.burst.scoring.baseline import first_frame, has_frames
from burstsr_cli.engine.burst.scoring.metrics import inner
from burstsr_cli.engine.burst.scoring.protocols import Comparison
from burstsr_cli.engine.formats.camera.pipeline import Colour, auto_exposure, develop
from burstsr_cli.engine.formats.datasets.burst_sets import StoredBurst
from burstsr_cli.engine.formats.pictures.reading import to_integers
from burstsr_cli.engine.reports.cases import Case, Panel, telling_region

ERROR_RANGE = 0.1  # of the error picture, as a share of the white that is shown
UNCOUNTED_GREY = 90


def input_image(burst: StoredBurst, pair: Comparison) -> np.ndarray:
    frame = first_frame(burst)
    frame = frame if pair.matrix is None else frame @ pair.matrix.T
    return cv2.resize(frame, pair.truth.shape[:0:-1], interpolation=cv2.INTER_NEAREST)


def error_panel(pair: Comparison, exposure: float, border: int) -> Panel:
    error = np.abs(pair.prediction - pair.truth).mean(0) * exposure / ERROR_RANGE
    heat = cv2.applyColorMap(to_integers(error), cv2.COLORMAP_INFERNO)[..., ::-1]
    counted = np.zeros(error.shape, bool)
    inner(counted, border)[:] = True
    heat[~counted if pair.valid is None else ~(counted & pair.valid)] = UNCOUNTED_GREY
    return Panel("Error", heat, f"black 0 to yellow {ERROR_RANGE / exposure:.2g}; grey is not counted")


def draw_case(
    burst: StoredBurst, pairs: Mapping[str, Comparison], scores: Mapping[str, str], border: int
) -> Case:
    """The methods, then the truth. One method alone also gets the input and its error beside it."""
    first = next(iter(pairs.values()))
    truth, colour = cv2.merge(list(first.truth)), burst.colours(of_truth=True) or Colour()
    exposure = auto_exposure(truth, colour)
    aligned = "" if first.valid is None else ", aligned"
    panels = [
        Panel(name + aligned, develop(cv2.merge(list(pair.prediction)), colour, exposure), scores[name])
        for name, pair in pairs.items()
    ]
    panels.append(Panel("Truth", develop(truth, colour, exposure)))
    # Where the bursts are at hand the baseline comes first, and it differs from the truth everywhere.
    rivals = panels[1:] if len(pairs) > 1 and has_frames(burst) else panels
    focus = telling_region([panel.picture for panel in rivals], border)
    if len(pairs) == 1:
        panels.insert(1, error_panel(first, exposure, border))
        if burst.frames:
            panels.insert(
                0, Panel("Input, first frame", develop(input_image(burst, first), colour, exposure))
            )
    return Case(panels, focus)
