"""The perceptual measure's surfaces, with points on them."""

import io
from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from burstsr_cli.engine.calib.perception import UNITS, Points, locate, measure, surface

MANY = 200


def plot_surfaces(points: Mapping[str, Points], suffix: str) -> bytes:
    """A picture file with a panel for each parameter. Points outside the study are crosses on its edge."""
    columns = min(len(points), 2)
    rows = -(-len(points) // columns)
    figure = Figure((0.8 + 5.2 * columns, 4.6 * rows), layout="constrained")
    panels = figure.subplots(rows, columns, squeeze=False).ravel()
    for axes, (parameter, given) in zip(panels, points.items()):
        grid = surface(parameter)
        values, errors = (np.linspace(axis[0], axis[-1], 141) for axis in (grid.values, grid.errors))
        heights = measure(parameter, values, errors[:, None])
        shades = axes.contourf(values, errors, heights, np.linspace(50, 100, 21), cmap="viridis")
        outside, few = np.isnan(given.measure), len(given.value) < MANY
        x, y = given.value.clip(values[0], values[-1]), given.error.clip(errors[0], errors[-1])
        style = {"s": 36 if few else 5, "clip_on": False, "zorder": 3, "rasterized": not few}
        axes.scatter(x[~outside], y[~outside], c="white", edgecolors="black" if few else "none", **style)
        axes.scatter(x[outside], y[outside], c="red", marker="x", **style)
        uncovered = np.isnan(locate(given.value, grid.values)[1])
        counts = {"truths outside": uncovered.sum(), "errors beyond": (outside & ~uncovered).sum()}
        in_red = "; ".join(f"{kind}: {count}" for kind, count in counts.items() if count)
        axes.set(
            title=f"{parameter}\nin red, {in_red}" if in_red else parameter,
            xlabel=f"true value ({UNITS[parameter]})",
            ylabel=f"error, truth less estimate ({UNITS[parameter]})",
        )
    figure.colorbar(shades, ax=panels, label="perceptual measure (50: unnoticed)", ticks=range(50, 101, 10))
    content = io.BytesIO()
    figure.savefig(content, format=suffix[1:].lower(), dpi=120)
    return content.getvalue()
