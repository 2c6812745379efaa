"""Denoising files."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from burstsr_cli.engine.depth.changes import depth_changes
from burstsr_cli.engine.depth.denoising import check_strength, denoise, find_denoiser, load_denoiser
from burstsr_cli.engine.depth.shading import shaded_panels
from burstsr_cli.engine.depth.sparse import NEIGHBOURS, find_scattered
from burstsr_cli.engine.formats.depth import (
    DEPTH_SUFFIXES,
    MASK_ENDING,
    encode_depth,
    find_depth_files,
    in_metres,
    parse_units,
    read_depth,
    readings,
)
from burstsr_cli.engine.formats.images import PREVIEW_ENDING, encode_image, encode_rgb
from burstsr_cli.engine.formats.listing import distinct_names
from burstsr_cli.engine.reporting import QUIET, Reporter
from burstsr_cli.engine.runtime.devices import compute_map
from burstsr_cli.engine.runtime.parallel import attempt, successes
from burstsr_cli.engine.storage.destination import Destination, without_results
from burstsr_cli.engine.storage.outputs import Outputs

KIND = "denoise"


def plan_targets(inputs: Sequence[Path], out: Path, reporter: Reporter) -> dict[Path, Path]:
    """Each map's output. An earlier run's results are not inputs."""
    destination = Destination.of(out, DEPTH_SUFFIXES)
    files = without_results(out, inputs, find_depth_files(inputs), KIND, reporter)
    destination.expect(len(files), "depth maps")
    if len({file.name.casefold() for file in files}) == len(files):
        return {file: destination.target(file.name) for file in files}
    return {file: destination.target(name + file.suffix) for file, name in zip(files, distinct_names(files))}


def summarise(before: np.ndarray, after: np.ndarray) -> str:
    """What was done to a map, from its depths in metres."""
    if not (valid := before > 0).any():
        return "has no readings"
    moved, distance = np.abs(after - before)[valid].mean(), before[valid].mean()
    filled = np.count_nonzero(after) - np.count_nonzero(before)
    text = f"readings at {distance:.3g} m moved by {1000 * moved:.1f} mm on average"
    count, scattered = np.count_nonzero(valid), np.count_nonzero(find_scattered(valid))
    if scattered == count < NEIGHBOURS:
        text = f"not cleaned: a sparse map needs {NEIGHBOURS} readings, and this has {count}"
    elif scattered:
        text += f"; {scattered / count:.0%} of them are sparse, and were fitted to local planes"
    return f"{text}, {filled} filled in" if filled else text


def denoise_files(
    inputs: Sequence[Path],
    out: Path,
    *,
    strength: float = 1,
    fill: bool = False,
    keep_outlines: bool = False,
    invalid: Sequence[float] = (),
    preview: bool = False,
    mask: bool = False,
    units: str | None = None,
    model: str | Path | None = None,
    device: str = "auto",
    overwrite: bool = False,
    reporter: Reporter = QUIET,
) -> Iterator[tuple[Path, str]]:
    """Clean files, and those under folders, into `out`. Yields each new file with a line about it."""
    check_strength(strength)
    per_metre, targets, model = parse_units(units), plan_targets(inputs, out, reporter), find_denoiser(model)
    net = load_denoiser(model, device)
    settings = {
        "model": model.name,
        "strength": float(strength),
        "fill": fill,
        "keep-outlines": keep_outlines,
    }
    settings["invalid"] = sorted(map(str, invalid))
    outputs = Outputs(out, [*inputs, *targets, model], settings, overwrite, kind=KIND)
    stems = dict(zip(targets, distinct_names(list(targets.values()))))

    def clean(file: Path) -> str | None:
        target = targets[file]
        picture = target.with_name(stems[file] + PREVIEW_ENDING)
        mask_file = target.with_name(stems[file] + MASK_ENDING)
        if not outputs.wanted([target] + [picture] * preview + [mask_file] * mask, [file], [model]):
            return None
        depth = read_depth(file)
        result = denoise(
            depth, strength=strength, fill=fill, keep_outlines=keep_outlines, invalid=invalid, model=net
        )
        outputs.write(target, encode_depth(result, target, file))
        before, after = readings(depth, invalid), readings(result, invalid)
        if preview:
            outputs.write(picture, encode_rgb(shaded_panels({"before": before, "after": after}), ".png"))
        if mask:
            outputs.write(mask_file, encode_image(depth_changes(before, after), ".png"))
        return summarise(in_metres(depth, per_metre, invalid), in_metres(result, per_metre, invalid))

    files = list(targets)
    outcomes = compute_map(attempt(clean), files, net.log_gains.device)
    for file, summary in successes("denoising", files, outcomes, reporter):
        if summary:
            yield targets[file], summary
    outputs.note_skipped(reporter)
