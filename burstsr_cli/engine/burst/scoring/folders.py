"""Scoring folders of predictions against a set of bursts."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from burstsr_cli.engine.burst.scoring.baseline import BASELINE, bilinear, has_frames
from burstsr_cli.engine.burst.scoring.predictions import (
    check_names,
    find_images,
    find_predictions,
    read_prediction,
)
from burstsr_cli.engine.burst.scoring.protocols import Comparison, Protocol, UndefinedScore
from burstsr_cli.engine.burst.scoring.views import draw_case
from burstsr_cli.engine.errors import FileError, UsageError, some_of
from burstsr_cli.engine.formats.datasets.burst_sets import StoredBurst, require_bursts, scan
from burstsr_cli.engine.formats.datasets.challenge import to_linear
from burstsr_cli.engine.reporting import QUIET, Reporter
from burstsr_cli.engine.reports.cases import Case
from burstsr_cli.engine.reports.noise import Noise
from burstsr_cli.engine.reports.sheet import ScoreSheet
from burstsr_cli.engine.reports.standings import Cost, Method, Standings
from burstsr_cli.engine.runtime.parallel import run_batch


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
    predictions: dict[str, dict[str, Path] | None]  # by method, then by burst; None for the baseline

    def compare(self, burst: StoredBurst) -> Iterator[tuple[str, Comparison]]:
        """Each method's result against the truth, which is read once."""
        truth = burst.read_truth()
        frame = burst.read(1)[0] if self.protocol.track == "real" else None
        for method, files in self.predictions.items():
            size = truth.shape[1:]
            prediction = (
                to_linear(read_prediction(files[burst.name], size)) if files else bilinear(burst, size)
            )
            yield method, self.protocol.compare(prediction, truth, frame)

    def measure(self, burst: StoredBurst) -> dict[str, tuple[float, ...]] | str:
        """Each method's scores, or why there are none. A burst counts for all the methods or for none."""
        colour = burst.colours(of_truth=True) if self.protocol.white_balanced else None
        if self.protocol.white_balanced and not colour:
            raise FileError(burst.folder, "has no metadata to take the white balance from")
        gains = colour.gains if colour else None
        try:
            return {method: self.protocol.measure(pair, gains) for method, pair in self.compare(burst)}
        except UndefinedScore as cause:
            return str(cause)
        except UsageError as error:
            raise FileError(burst.truth or burst.folder, str(error)) from error


def check_track(truth: Path, bursts: Collection[StoredBurst], protocol: Protocol) -> None:
    if protocol.track == "real":
        if not any(burst.frames for burst in bursts):
            raise UsageError(f"{truth} holds truth alone, and the real track needs the bursts: pass --bursts")
    elif any(burst.track == "real" for burst in bursts):
        raise UsageError(
            f"{truth} holds real bursts, whose truth is not aligned with them: pass --track real"
        )


def predictions_for(path: Path, names: Collection[str], reporter: Reporter) -> dict[str, Path]:
    files = find_predictions(path)
    if path.is_file() and len(names) == 1:
        return dict.fromkeys(names, path)
    if extra := check_names(path, files, names):
        reporter.note(f"{path}: not scored, as there is no truth of that name: {some_of(extra)}")
    return files


def score_bursts(
    predictions: Mapping[str, Path],
    truth: Path,
    protocol: Protocol,
    frames_from: Path | None = None,
    with_baseline: bool = False,
    reporter: Reporter = QUIET,
) -> Standings:
    """Score each named method. The first is the reference, and the baseline joins if the bursts are at hand.

    Every burst of `truth` needs a prediction. One that cannot be read goes to `reporter.fail`.
    """
    bursts = {burst.name: burst for burst in find_truths(truth, frames_from)}
    check_track(truth, bursts.values(), protocol)
    files: dict[str, dict[str, Path] | None] = {}
    if with_baseline and all(map(has_frames, bursts.values())):
        taken = BASELINE.casefold() in map(str.casefold, predictions)
        files[f"{BASELINE} baseline" if taken else BASELINE] = None
    elif with_baseline:
        reporter.note(f"no bilinear baseline, as {truth} lacks the bursts; --bursts names them")
    files |= {name: predictions_for(path, bursts, reporter) for name, path in predictions.items()}

    scorer = Scorer(protocol, files)
    batch = run_batch("scoring", scorer.measure, list(bursts.values()), reporter)
    results = {burst.name: result for burst, result in batch}
    left_out = {name: result for name, result in results.items() if isinstance(result, str)}
    scores = {name: result for name, result in results.items() if not isinstance(result, str)}
    if len(left_out) == len(bursts):
        causes = [f"{name} ({cause})" for name, cause in left_out.items()]
        raise FileError(truth, f"no burst has a score: {some_of(causes)}")
    simulated = scores if protocol.track == "challenge" else ()
    noise = {name: Noise(*levels) for name in simulated if (levels := bursts[name].noise())}

    def method(name: str) -> Method:
        own = list((files[name] or {}).values())
        sheet = ScoreSheet(
            track=protocol.track,
            space=protocol.space,
            columns=protocol.columns,
            images={burst: found[name] for burst, found in scores.items()},
            left_out=left_out,
            sources=chain(own, chain.from_iterable(map(StoredBurst.files, bursts.values()))),
            noise=noise,
        )
        return Method(name, sheet, own, Cost() if own else Cost(parameters=0))

    def draw(burst: str) -> Case:
        lines = {name: each.sheet.describe(burst) for name, each in methods.items()}
        return draw_case(bursts[burst], dict(scorer.compare(bursts[burst])), lines, protocol.border)

    methods = {name: method(name) for name in files}
    return Standings(list(methods.values()), methods[next(iter(predictions))], draw)
