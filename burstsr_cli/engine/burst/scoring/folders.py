"""Scoring a folder of predictions against a set of bursts."""

from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import cv2
import numpy as np

from burstsr_cli.engine.burst.scoring.metrics import inner
from burstsr_cli.engine.burst.scoring.predictions import (
    check_names,
    find_images,
    find_predictions,
    read_prediction,
)
from burstsr_cli.engine.burst.scoring.protocols import Comparison, Protocol, UndefinedScore
from burstsr_cli.engine.errors import FileError, UsageError, some_of
from burstsr_cli.engine.formats.camera.pipeline import Colour, auto_exposure, develop
from burstsr_cli.engine.formats.datasets.burst_sets import RGB, StoredBurst, require_bursts, scan
from burstsr_cli.engine.formats.datasets.challenge import to_linear
from burstsr_cli.engine.formats.images import to_integers
from burstsr_cli.engine.reporting import QUIET, Reporter
from burstsr_cli.engine.reports.sheet import ScoreSheet
from burstsr_cli.engine.runtime.parallel import run_batch

ERROR_RANGE = 0.1  # of the error picture, as a share of the white that is shown
UNCOUNTED_GREY = 90


def find_truths(path: Path, frames_from: Path | None) -> list[StoredBurst]:
    """The bursts of a set, or plain `<name>.png` truths. `frames_from` is a set that has their frames."""
    bursts = scan(path) or [StoredBurst(name, path, truth=file) for name, file in find_images(path).items()]
    if not any(burst.truth for burst in bursts):
        raise FileError(path, "holds no truth (gt/<name>/im_rgb.png, <name>/canon/, or <name>.png)")
    if frames_from:
        frames = {burst.name: burst.frames for burst in require_bursts(frames_from)}
        if missing := [burst.name for burst in bursts if burst.name not in frames]:
            raise FileError(frames_from, f"has no burst named {some_of(missing)}")
        bursts = [replace(burst, frames=frames[burst.name]) for burst in bursts]
    return bursts


@dataclass(frozen=True)
class Scorer:
    protocol: Protocol
    predictions: dict[str, Path]

    def compare(self, burst: StoredBurst) -> Comparison:
        truth = burst.read_truth()
        prediction = to_linear(read_prediction(self.predictions[burst.name], truth.shape[1:]))
        frame = burst.read(1)[0] if self.protocol.track == "real" else None
        try:
            return self.protocol.compare(prediction, truth, frame)
        except UsageError as error:
            raise FileError(burst.truth or burst.folder, str(error)) from error

    def measure(self, burst: StoredBurst) -> tuple[float, float] | str:
        """PSNR and SSIM, or why there are none."""
        colour = burst.colours(of_truth=True) if self.protocol.white_balanced else None
        if self.protocol.white_balanced and not colour:
            raise FileError(burst.folder, "has no metadata to take the white balance from")
        try:
            return self.protocol.measure(self.compare(burst), colour.gains if colour else None)
        except UndefinedScore as cause:
            return str(cause)

    def pictures(self, burst: StoredBurst) -> dict[str, np.ndarray]:
        """Input, prediction and truth under one exposure and the truth's colours, and the error."""
        pair = self.compare(burst)
        height, width = pair.truth.shape[1:]
        images = {}
        if burst.frames:
            frame = burst.read(1)[0, RGB].transpose(1, 2, 0)
            frame = frame if pair.matrix is None else frame @ pair.matrix.T
            images["Input, first frame"] = cv2.resize(frame, (width, height), interpolation=cv2.INTER_NEAREST)
        caption = "Prediction" if pair.valid is None else "Prediction, aligned"
        images[caption] = cv2.merge(list(pair.prediction))
        images["Truth"] = cv2.merge(list(pair.truth))
        colour = burst.colours(of_truth=True) or Colour()
        exposure = auto_exposure(images["Truth"], colour)
        pictures = {caption: develop(image, colour, exposure) for caption, image in images.items()}

        error = np.abs(pair.prediction - pair.truth).mean(0) * exposure / ERROR_RANGE
        heat = cv2.applyColorMap(to_integers(error), cv2.COLORMAP_INFERNO)[..., ::-1]
        counted = np.zeros((height, width), bool)
        inner(counted, self.protocol.border)[:] = True
        heat[~counted if pair.valid is None else ~(counted & pair.valid)] = UNCOUNTED_GREY
        return pictures | {
            f"Error, black 0 to yellow {ERROR_RANGE / exposure:.2g}; grey is not counted": heat
        }


def score_bursts(
    predictions: Path,
    truth: Path,
    protocol: Protocol,
    frames_from: Path | None = None,
    reporter: Reporter = QUIET,
) -> ScoreSheet:
    """Every burst of `truth` needs a prediction. One that cannot be read goes to `reporter.fail`."""
    files = find_predictions(predictions)
    bursts = {burst.name: burst for burst in find_truths(truth, frames_from)}
    if predictions.is_file() and len(bursts) == 1:
        files = dict.fromkeys(bursts, predictions)
    if protocol.track == "real":
        if not any(burst.frames for burst in bursts.values()):
            raise UsageError(f"{truth} holds truth alone, and the real track needs the bursts: pass --bursts")
    elif any(burst.track == "real" for burst in bursts.values()):
        raise UsageError(
            f"{truth} holds real bursts, whose truth is not aligned with them: pass --track real"
        )
    if extra := check_names(predictions, files, bursts):
        reporter.note(f"not scored, as there is no truth of that name: {some_of(extra)}")

    scorer = Scorer(protocol, files)
    batch = run_batch("scoring", scorer.measure, list(bursts.values()), reporter)
    results = {burst.name: result for burst, result in batch}
    left_out = {name: result for name, result in results.items() if isinstance(result, str)}
    if len(left_out) == len(bursts):
        causes = [f"{name} ({cause})" for name, cause in left_out.items()]
        raise FileError(truth, f"no burst has a score: {some_of(causes)}")
    return ScoreSheet(
        track=protocol.track,
        space=protocol.space,
        columns=protocol.columns,
        images={name: result for name, result in results.items() if not isinstance(result, str)},
        left_out=left_out,
        sources=chain(files.values(), chain.from_iterable(map(StoredBurst.files, bursts.values()))),
        pictures=lambda name: scorer.pictures(bursts[name]),
    )
