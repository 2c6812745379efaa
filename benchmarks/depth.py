"""Depth denoising against tuned classical filters, on real Kinect frames, and against the clock.

python benchmarks/depth.py table [MODEL...] | sensors [NAME...] | validation MODEL...
python benchmarks/depth.py faults [MODEL] | sparse_maps | kinect | speed
"""

import sys
from dataclasses import replace
from functools import partial
from itertools import product

import cv2
import numpy as np
from inputs import DATA
from scipy import ndimage
from skimage.restoration import denoise_tv_chambolle
from yardsticks import EARLIER, earlier_seconds, seconds

from burstsr_cli.engine.depth.denoising import denoise
from burstsr_cli.engine.depth.scenes import draw_scene, draw_wire, render_scene
from burstsr_cli.engine.depth.scoring import depth_errors
from burstsr_cli.engine.depth.sensor import Sensor, draw_sensor
from burstsr_cli.engine.formats.depth import in_metres, read_depth

SENSORS = {
    "Kinect": Sensor(),
    "Kinect, no jitter": Sensor(jitter=0),
    "Kinect, blended edges": Sensor(mixes=True),
    "Kinect, grainy": Sensor(grain=1.5, jitter_grain=1.5),
    "Kinect, 4x the noise": Sensor(noise=0.006, jitter=1),
    "even 10 mm noise": Sensor(noise=0.01, growth=0, step=0, jitter=0),
    "stereo": Sensor(noise=0.004, grain=4, step=0, jitter=0),
    "stereo, quantised, wobbling": Sensor(
        noise=0.003, grain=4, white=0.1, step=0.0015, jitter=1, jitter_grain=3
    ),
}
PATCH = 48


def frames(name, units=None):
    return [in_metres(read_depth(path), units) for path in sorted((DATA / f"depth/{name}").glob("*.png"))]


def simulate(sensor):
    truths = frames("clean", 5000)
    return [sensor.read(truth, np.random.default_rng(seed)) for seed, truth in enumerate(truths)], truths


def errors(results, truths):
    """Mean error, RMSE and PSNR, each averaged over the frames."""
    scores = [depth_errors(*pair) for pair in zip(results, truths)]
    return [np.mean([score[key] for score in scores]) for key in ("mae_mm", "rmse_mm", "psnr")]


def bilateral(image, inverse, reach, space):
    return (
        1 / cv2.bilateralFilter(1 / image, -1, reach / 6, space)
        if inverse
        else cv2.bilateralFilter(image, -1, reach, space)
    )


BASELINES = {
    "bilateral": (
        bilateral,
        list(product([0, 1], [0.015, 0.03, 0.06, 0.12, 0.25, 0.6, 2], [0.7, 1.3, 2.2, 3.5, 5.5])),
    ),
    "wide bilateral": (
        bilateral,
        list(product([0, 1], [0.06, 0.12, 0.25, 0.6], [5.5, 9, 14])),
    ),  # for blotches
    "median": (ndimage.median_filter, [(3,), (5,), (7,), (9,)]),
    "total variation": (denoise_tv_chambolle, [(weight,) for weight in (0.01, 0.02, 0.04, 0.08, 0.16, 0.32)]),
}


def tuned(name, noisy, truths):
    """A filter's best figure in each column, tuned on the test frames themselves. Holes are filled for it."""
    run, grid = BASELINES[name]
    filled = [
        image[*ndimage.distance_transform_edt(image == 0, return_distances=False, return_indices=True)]
        for image in noisy
    ]
    rows = [errors([run(a, *settings) * (b > 0) for a, b in zip(filled, noisy)], truths) for settings in grid]
    print(f"{name}: least mean error at {grid[np.argmin(rows, 0)[0]]}", file=sys.stderr)
    return [*np.min(rows, 0)[:2], np.max(rows, 0)[2]]


def table(*models):
    noisy, truths = simulate(Sensor())
    rows = {"noisy": errors(noisy, truths)} | {
        name: tuned(name, noisy, truths) for name in BASELINES if "wide" not in name
    }
    for model in "depth-experts", *models:
        rows[model] = errors([denoise(image, model=model) for image in noisy], truths)
    for name, row in rows.items():
        print("| {} | {:.2f} | {:.1f} | {:.2f} |".format(name, *row))


def sensors(*names):
    for name in names or SENSORS:
        sensor = SENSORS[name]
        noisy, truths = simulate(sensor)
        rows = [
            errors(noisy, truths),
            tuned("wide bilateral" if sensor.grain > 2 else "bilateral", noisy, truths),
        ]
        rows += [errors([denoise(x, keep_outlines=keep) for x in noisy], truths) for keep in (False, True)]
        print(f"| {name} |", *(f"{mean:.2f} / {rmse:.1f} |" for mean, rmse, _ in rows))
    print("clean input moves by {:.3f} mm, RMSE {:.2f}".format(*errors(map(denoise, truths), truths)))


def validation(*models):
    """The share of the error that each model leaves, on generated scenes that no training run draws."""
    shares = []
    for seed in range(60):
        rng = np.random.default_rng([2024, seed])
        truth = draw_scene(rng, 200, 264)
        sensor = draw_sensor(rng, np.median(truth))
        noisy = sensor.read(truth, rng)
        if sensor.noise:
            results = [errors([denoise(noisy, model=model)], [truth])[:2] for model in models]
            shares.append(np.divide(results, errors([noisy], [truth])[:2]))
    for model, own in zip(models, np.swapaxes(shares, 0, 1)):
        wins = np.sum(own[:, 0] == np.min(shares, 1)[:, 0])
        print("| {} | {:.3f} | {:.3f} |".format(model, *own.mean(0)), f"{wins} of {len(own)} |")


def faults(model=None):
    """On generated rooms with wires: what is left of specks and flying pixels, and of the wires."""
    counts = {}
    for seed, jitter in product(range(8), (0, 0.5)):
        rng = np.random.default_rng([2025, seed])
        room = render_scene(rng, 200, 264)
        truth = room.copy()
        for _ in range(3):
            draw_wire(rng, truth)
        camera = Sensor(jitter=jitter, holes=0, shadow=0)
        specked, rimmed = truth.copy(), replace(camera, rims=1, rim_scatter=0.2).add_rims(truth, rng)
        replace(camera, specks=0.002).add_specks(specked, rng)
        for name, seen, without in (
            ("specks", specked, truth),
            ("rims", rimmed, truth),
            ("wires", truth, room),
        ):
            result, gap = denoise(camera.read(seen, rng), model=model), np.abs(seen - without)
            stays = (np.abs(result - seen) < gap / 3)[gap > 0.05 * truth]
            counts.setdefault((name, jitter), []).extend(stays)
    for (name, jitter), stays in counts.items():
        print(f"{name}, {jitter} px of jitter: {np.mean(stays):.1%} of {len(stays)} pixels stay")


def sparse_maps():
    noisy, truths = simulate(Sensor(jitter=0))
    sparse = [image * (np.random.default_rng(0).random(image.shape) < 0.05) for image in noisy]
    for name, maps in ("before", sparse), ("after", map(denoise, sparse)):
        print("5% of the readings, {}: {:.2f} / {:.1f}".format(name, *errors(maps, truths)))


def plane_residual(patch):
    """RMS distance in mm, along the ray, from the best plane. A plane is linear in inverse depth."""
    basis = np.column_stack([*np.indices(patch.shape).reshape(2, -1), np.ones(patch.size)])
    plane = 1 / (basis @ np.linalg.lstsq(basis, 1 / patch.ravel())[0])
    return 1000 * np.sqrt(np.mean((plane - patch.ravel()) ** 2))


def kinect():
    flat, shifts, kept = [], [], []
    for before in frames("kinect"):
        after = denoise(before)
        shifts.append(1000 * (after - before)[before > 0].mean())
        for top, left in product(*(range(0, side - PATCH + 1, PATCH) for side in before.shape)):
            old, new = (image[top : top + PATCH, left : left + PATCH] for image in (before, after))
            if old.all() and plane_residual(old) < 2.5 * old.mean() ** 2:  # within about one disparity step
                steps = (1000 * np.diff(image, 2).std() for image in (old, new))
                flat.append((plane_residual(old), plane_residual(new), *steps, 1000 * (new - old).mean()))
        edges = (np.abs(np.diff(before)) > 0.2) & (before[:, 1:] * before[:, :-1] > 0)
        steps = [np.abs(np.diff(np.where(after > 0, after, np.nan), axis=k, prepend=np.nan)) for k in (0, 1)]
        jumps = ndimage.maximum_filter(np.nan_to_num(np.fmax(*steps)), 5)[:, 1:]
        kept += list(jumps[edges] > 0.8 * np.abs(np.diff(before))[edges])
    old, new, rough, smooth, shift = np.transpose(flat)
    print(f"{len(flat)} flat patches: residual {old.mean():.2f} -> {new.mean():.2f} mm")
    print(f"second differences {rough.mean():.2f} -> {smooth.mean():.3f} mm")
    print(f"a patch moves by {shift.mean():+.3f} mm on average, at most {np.abs(shift).max():.2f}")
    print(f"a frame moves by at most {np.abs(shifts).max():.2f} mm")
    print(f"{np.mean(kept):.1%} of jumps over 20 cm keep 80% of their height, within two pixels")


def generated_frame():
    """640 x 480, in millimetres."""
    rng = np.random.default_rng(0)
    return (1000 * Sensor().read(render_scene(rng, 480, 640), rng)).astype(np.uint16)


def speed():
    frame = generated_frame()
    call = partial(denoise, frame)
    before, now = earlier_seconds(call, 7), seconds(call, 7)
    print(f"640 x 480: {now:.3f} s, {now / before:.2f}x {EARLIER}'s")
    large = seconds(partial(denoise, np.tile(frame, (3, 4))[:, :2136]), 1, warm=False)
    print(f"ten times the pixels: {large / now:.1f}x the time")


def cases(folder):
    frame = generated_frame()
    for count in 1, 10:
        (folder / f"depth{count}").mkdir()
        for index in range(count):
            cv2.imwrite(str(folder / f"depth{count}/{index}.png"), np.roll(frame, index, 1))
        yield (
            "denoise",
            f"{count} x 640 x 480",
            ["denoise", folder / f"depth{count}", "--out", folder / f"clean{count}"],
        )
    for image in frame, np.tile(frame, (3, 4))[:, :2136]:
        yield "denoise()", f"{image.shape[1]} x {len(image)}", partial(denoise, image)
    for image in frame, np.tile(frame, (3, 4))[:, :2136]:
        sparse = image * (np.random.default_rng(0).random(image.shape) < 0.05)
        yield "denoise(), 5% readings", f"{image.shape[1]} x {len(image)}", partial(denoise, sparse)


if __name__ == "__main__":
    {job.__name__: job for job in (table, sensors, validation, faults, sparse_maps, kinect, speed)}[
        sys.argv[1]
    ](*sys.argv[2:])
