"""The main job from end to end, on a burst simulated from a photo that scikit-image ships."""

from pathlib import Path

import cv2
import tifffile
from skimage.data import astronaut

from burstsr_cli.engine.burst.jobs.options import InferOptions
from burstsr_cli.engine.burst.jobs.run import infer
from burstsr_cli.engine.burst.scoring.protocols import Score, score
from burstsr_cli.engine.burst.synthesis.sets import write_set
from burstsr_cli.engine.burst.synthesis.single import make_options
from burstsr_cli.engine.formats.camera.patterns import demosaic
from burstsr_cli.engine.formats.camera.raw import read_raw
from burstsr_cli.engine.formats.datasets.challenge import TRUTH_NAME, read_counts, to_linear
from burstsr_cli.engine.formats.images import PREVIEW_ENDING, encode_rgb, to_float
from burstsr_cli.engine.reporting import Reporter
from burstsr_cli.engine.storage.outputs import Outputs

SEED = 43  # draws daylight, and noise that is plain to see
MERGED, PICTURE = "merged.dng", "merged" + PREVIEW_ENDING


def run_demo(folder: Path, device: str, overwrite: bool, reporter: Reporter) -> dict[str, Score]:
    """Leaves the burst, its truth, the merge and a picture in `folder`. Scores one frame and the merge."""
    photo, outputs = folder / "photo.png", Outputs(folder, [], {}, overwrite, kind="demo")
    if outputs.wanted([photo]):
        dimmed = cv2.convertScaleAbs(astronaut(), alpha=0.94)  # the simulation would tint pure white
        outputs.write(photo, encode_rgb(dimmed, ".png"))
    write_set(
        [photo], folder, make_options("handheld", size=464), seed=SEED, overwrite=overwrite, reporter=reporter
    )
    burst = folder / "bursts" / "0000"
    options = InferOptions(folder / MERGED, reference=0, preview=True, device=device, overwrite=overwrite)
    infer([burst], options, reporter)

    truth = to_linear(read_counts(folder / "gt" / "0000" / TRUTH_NAME, 3)).transpose(1, 2, 0)
    first, sensor = read_raw(burst / "frame_00.dng")
    single = cv2.resize(demosaic(first, sensor.pattern), truth.shape[1::-1], interpolation=cv2.INTER_CUBIC)
    merged = to_float(tifffile.imread(folder / MERGED))
    return {"One frame, enlarged": score(single, truth), "14 frames, merged": score(merged, truth)}
