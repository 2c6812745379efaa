"""How a finished picture looks: like the camera's own where the file has one, and else like a camera's."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial, reduce

import cv2
import numpy as np

from burstsr_cli.engine.formats.camera.lifting import LUMINANCE, Lift, flattening, stops
from burstsr_cli.engine.formats.camera.pipeline import (
    CURVE_STEPS,
    MAX_EXPOSURE,
    MIDDLE_GREY,
    Colour,
    in_strips,
    look_up,
)
from burstsr_cli.engine.formats.pictures.orientation import upright

HALFWAY = 0.125  # the exposure that is shown half as bright as an endless one; fits Nikon's standard curve
TONES = np.linspace(0, 1, 257)  # the displayed values at which a camera's own curve is sampled

# Metering without a preview
NIGHT_GREY = 0.018  # where a night's median goes: 35 of 255
NIGHT, DAY = 0, 7  # light values (EV at ISO 100) of a dim street, and of a bright room
UNKNOWN_LIGHT_LIFT = (
    0.3  # of the stops from the median to middle grey, if the tags do not tell night from day
)
MOST_DIMMING = 0.5  # of a bright frame; phones put middle grey twice as high as cameras do
BRIGHT, BRIGHT_AT = 97, 0.6  # this percentile is lifted no further than here, short of the curve's shoulder

# Brackets
MEDIAN = 50
MIN_BRACKET = 1.8  # longest over shortest frame; less is flicker
SHADOWS, SHADOWS_UNDER_GREY = 10, 4  # this percentile is lifted to so many times under the median's goal
HIGHLIGHTS, HIGHLIGHTS_AT = 99.8, 0.5  # this one is not lifted locally, and as a whole only up to here
MOST_FLATTENING = 0.85  # of the steps in the light; any more, and a window is no brighter than its room

# Following the camera's preview
PERCENTILES = np.linspace(0.5, 99.5, 100)
SAME_SCENE = 0.7  # the least correlation of a preview with the frame; flat or foreign ones have far less
COMPARED_SIDE = 24  # px, at which the lens's distortion no longer matters
SLOPES = 9  # of the camera's curve over ours; with more, it gets kinks that show as bands in a sky
STIFFNESS = 0.04  # what a change of slope costs, against errors in the percentiles
FITTING_SIDE, FITTING_ROUNDS = 160, 3


@dataclass(frozen=True)
class Metering:
    """What is known of a whole frame."""

    overview: np.ndarray  # small camera RGB
    shown: tuple[slice, slice]  # the part of it that the camera's preview has
    preview: np.ndarray | None  # 8-bit sRGB
    light_value: float | None  # the exposure's EV at ISO 100


@dataclass(frozen=True)
class Look:
    """From linear camera RGB, which clips at `white`, to sRGB."""

    colour: Colour
    white: float = 1
    gain: float = 1
    tones: np.ndarray = field(default_factory=TONES.copy)  # what becomes of `TONES`
    lift: Lift | None = None
    exposure: float = 1  # the user's gain, on top of the automatic one

    def linear(self, image: np.ndarray) -> np.ndarray:
        """Camera RGB as linear sRGB that is 1 at `white`."""
        return self.colour.apply(image / np.float32(self.white))

    def shown(self, linear: np.ndarray) -> np.ndarray:
        """sRGB values from 0 to 1, for linear ones that are 1 at `white`."""
        lit = linear * (self.gain * self.white * self.exposure)
        peak = self.gain * self.white * max(1, self.exposure)  # white stays white, unless the user darkens it
        plain = lit / (lit + HALFWAY) * (1 + HALFWAY / peak)
        return np.interp(plain, TONES, self.tones)

    def render(
        self, image: np.ndarray, bits: int = 8, places: tuple[np.ndarray, np.ndarray] | None = None
    ) -> np.ndarray:
        """The picture of `image` (H, W, 3), whose rows and columns lie at these shares of the frame."""
        curve = (self.shown(np.linspace(0, 1, CURVE_STEPS)) * (2**bits - 1) + 0.5).astype(np.float32)

        def tone(linear: np.ndarray, rows: slice) -> np.ndarray:
            if self.lift and places:
                linear = self.lift.apply(linear, places[0][rows], places[1])
            return keeping_hue(linear, partial(look_up, curve))

        return in_strips(image, self.colour, self.white, bits, tone)


def keeping_hue(linear: np.ndarray, curve: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Each pixel's highest and lowest colour go through the `curve`, and the third keeps its place between.

    Through the curve on its own, it would catch up with the highest, and turn a bright sky cyan.
    """
    colours = cv2.split(linear)
    highest, lowest = reduce(np.maximum, colours), reduce(np.minimum, colours)
    top, bottom = curve(highest), curve(lowest)
    start = np.sqrt(lowest)  # the root stands for sRGB's gamma
    slope = (top - bottom) / (np.sqrt(highest) - start + np.float32(1e-9))
    return cv2.merge([bottom + slope * (np.sqrt(colour) - start) for colour in colours])


def luma(picture: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(picture.astype(np.float32), cv2.COLOR_RGB2GRAY)


def middle_part(image: np.ndarray, like: np.ndarray) -> np.ndarray:
    """The largest central part with the proportions of `like`."""
    factor = min(have / want for have, want in zip(image.shape[:2], like.shape[:2]))
    top, left = (round((have - factor * want) / 2) for have, want in zip(image.shape[:2], like.shape[:2]))
    return image[top : len(image) - top, left : image.shape[1] - left]


def same_view(linear: np.ndarray, preview: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The parts of the frame and of its preview that show the same, if any do.

    Some cameras turn their previews, cut them to other proportions, or fill them up with black bars.
    """

    def likeness(pair: tuple[np.ndarray, np.ndarray]) -> float:
        ours, theirs = (cv2.resize(part, (COMPARED_SIDE,) * 2, interpolation=cv2.INTER_AREA) for part in pair)
        ours, theirs = (part - part.mean() for part in (np.sqrt(luma(ours)), luma(theirs)))
        return float(np.sum(ours * theirs) / (np.linalg.norm(ours) * np.linalg.norm(theirs) + 1e-6))

    factor = min(1, max(linear.shape) / max(preview.shape))
    small = cv2.resize(preview, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)
    turns = [upright(small, orientation) for orientation in (1, 3, 6, 8)]
    pairs = [
        pair
        for turn in turns
        for pair in ((middle_part(linear, turn), turn), (linear, middle_part(turn, linear)))
    ]
    best = max(pairs, key=likeness)
    return best if likeness(best) >= SAME_SCENE else None


def bent(log_slopes: np.ndarray) -> np.ndarray:
    """What becomes of `TONES` under a curve from 0 to 1 with these evenly spaced slopes."""
    slopes = np.exp(np.interp(TONES[1:], np.linspace(0, 1, len(log_slopes)), log_slopes))
    return np.cumsum([0, *slopes]) / slopes.sum()


def like_preview(look: Look, linear: np.ndarray, preview: np.ndarray) -> Look:
    """The gain and the smooth curve that come closest to giving the frame its preview's histogram."""
    wanted = np.percentile(luma(preview), PERCENTILES) / 255
    levels = np.percentile(linear @ LUMINANCE, PERCENTILES)
    tried = (replace(look, gain=gain) for gain in np.geomspace(1 / 4, MAX_EXPOSURE, 121))
    look = min(tried, key=lambda trial: abs(trial.shown(levels) - wanted).sum())
    step = math.ceil(max(linear.shape) / FITTING_SIDE)
    sample = np.ascontiguousarray(linear[::step, ::step])

    def misfit(log_slopes: np.ndarray) -> np.ndarray:
        picture = keeping_hue(sample, replace(look, tones=bent(log_slopes)).shown)
        errors = np.percentile(luma(picture), PERCENTILES) - wanted
        return np.concatenate([errors, STIFFNESS * np.diff(log_slopes), STIFFNESS / 2 * log_slopes])

    log_slopes, nudge = np.zeros(SLOPES), 0.05
    for _ in range(FITTING_ROUNDS):  # Gauss-Newton
        errors = misfit(log_slopes)
        effects = np.stack([misfit(log_slopes + change) - errors for change in nudge * np.eye(SLOPES)], 1)
        log_slopes = log_slopes - nudge * np.linalg.lstsq(effects, errors)[0]
    return replace(look, tones=bent(log_slopes))


def median_goal(median: float, light_value: float | None) -> float:
    """Where a median should go: to middle grey by day, and to much less at night.

    `light_value` is the exposure's EV at ISO 100, which tells night from a day that was shot too dark.
    """
    if light_value is None:
        return max(NIGHT_GREY, median * (MIDDLE_GREY / median) ** UNKNOWN_LIGHT_LIFT)
    daylight = np.clip((light_value + math.log2(median / MIDDLE_GREY) - NIGHT) / (DAY - NIGHT), 0, 1)
    return float(NIGHT_GREY * (MIDDLE_GREY / NIGHT_GREY) ** daylight)


def metered_gain(luminance: np.ndarray, light_value: float | None, baseline: float) -> float:
    median, bright = np.exp2(np.percentile(stops(luminance), (50, BRIGHT))).tolist()
    least = np.clip(MIDDLE_GREY / median, MOST_DIMMING * baseline, baseline)
    return float(
        np.clip(min(median_goal(median, light_value) / median, BRIGHT_AT / bright), least, MAX_EXPOSURE)
    )


def camera_look(plain: Look, metering: Metering) -> Look:
    """The look of the one frame. `plain` has its colours, its white, and the gain that its file asks for."""
    linear = plain.linear(metering.overview)
    if metering.preview is not None and (view := same_view(linear[metering.shown], metering.preview)):
        return like_preview(plain, *view)
    return replace(
        plain, gain=metered_gain(linear @ LUMINANCE * plain.white, metering.light_value, plain.gain)
    )


def with_lift(look: Look, logs: np.ndarray, goals: dict[float, float]) -> Look:
    """Lifts percentiles of the frame's `logs` to their `goals`, all in stops from the look's white.

    The highlights stay as they are, unless that would flatten the picture too much.
    """
    field = flattening(logs)
    by_brightness = field.ravel()[np.argsort(logs, None)]

    def field_at(percentile: float) -> float:
        start, end = (round(np.clip(percentile + side, 0, 100) / 100 * logs.size) for side in (-0.2, 0.2))
        return float(np.mean(by_brightness[max(0, min(start, end - 1)) : max(1, end)]))

    anchor, given = field_at(HIGHLIGHTS), math.log2(look.gain)
    needs = {at: goal - float(np.percentile(logs, at)) - given for at, goal in goals.items()}
    offers = {at: max(1, field_at(at) - anchor) for at in goals}
    share = float(np.clip(max(needs[at] / offers[at] for at in goals), 0, MOST_FLATTENING))
    if not share:
        return look
    # For what the median still lacks, the shadows and the highlights pay in halves.
    missing = max(0, needs[MEDIAN] - share * offers[MEDIAN])
    return replace(look, gain=look.gain * 2 ** (missing / 2), lift=Lift.fit(logs, share * (field - anchor)))


def choose_look(plain: Look, metering: Metering, longest: float, bracket: float) -> Look:
    """The look of a merge. Its brightest frame has `longest` times the light of the one that was metered,
    and `bracket` times that of the darkest.

    A bracket's shadows are lifted. The frame's own look stays, unless most of the scene is dark in it, or
    the other frames have brought highlights that it lacks.
    """
    look = camera_look(plain, metering)
    if bracket < MIN_BRACKET:
        return look
    logs, white = stops(plain.linear(metering.overview) @ LUMINANCE), math.log2(plain.white)
    dark, median, bright = np.percentile(logs, (SHADOWS, MEDIAN, HIGHLIGHTS)).tolist()
    as_shot = 2 ** (median + white) * longest  # the median of the brightest frame
    light_value = None if metering.light_value is None else metering.light_value - math.log2(longest)
    goal = math.log2(min(MIDDLE_GREY, max(as_shot, median_goal(as_shot, light_value)))) - white
    shortest = longest / bracket
    if goal - median > 1 or shortest < 1 / MIN_BRACKET:
        overall = min(goal - median, math.log2(HIGHLIGHTS_AT) - white - bright)
        look = replace(plain, gain=max(2**overall, MOST_DIMMING * shortest))
    shadows = min(goal - math.log2(SHADOWS_UNDER_GREY), dark + math.log2(longest) + 1)
    return with_lift(look, logs, {SHADOWS: shadows, MEDIAN: goal})
