import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from cameras import expose, psnr, scene, shaken
from hypothesis import given
from hypothesis import strategies as st
from skimage.data import astronaut

from burstsr_cli.engine import UsageError, merge, synthesise
from burstsr_cli.engine.burst.merge import tiles
from burstsr_cli.engine.burst.merge.frames import make_frame
from burstsr_cli.engine.burst.merge.loading import load_merger
from burstsr_cli.engine.burst.merge.selection import align_frames
from burstsr_cli.engine.burst.model.resampling import resample
from burstsr_cli.engine.burst.model.sampling import Taps, from_cells, to_cells
from burstsr_cli.engine.burst.model.weighing import asinh
from burstsr_cli.engine.burst.model.winograd import WinogradConv
from burstsr_cli.engine.burst.motion import affine, periodic
from burstsr_cli.engine.burst.motion.shifts import shift_costs
from burstsr_cli.engine.burst.motion.tracking import Tracker
from burstsr_cli.engine.reporting import QUIET
from burstsr_cli.engine.runtime.grids import pixel_grid

seeds, sides = st.integers(0, 10**6), st.integers(1, 5)


@given(seeds, sides, sides)
def test_read_is_bilinear_and_splat_is_its_adjoint(seed, rows, columns):
    torch.manual_seed(seed)
    image, values = torch.randn(2, 3, 4 * rows, 4 * columns), torch.randn(2, 3, 4, 2, 5)
    size = torch.tensor([4 * columns, 4 * rows]).view(2, 1, 1, 1)
    positions = torch.rand(2, 3, 2, 4, 2, 5) * (size + 4) - 2
    taps, cells = Taps(positions, rows, columns), to_cells(image)
    grid = ((2 * positions + 1) / size - 1)[:, :, :, 3].movedim(2, -1).flatten(1, 2)
    blue = F.grid_sample(image[:, 2:], grid, padding_mode="border", align_corners=False)
    assert torch.allclose(taps.read(cells)[:, :, 3], blue.view(2, 3, 2, 5), atol=1e-4)
    splatted = from_cells(taps.splat(values, torch.zeros(cells.shape)))
    assert torch.isclose((taps.read(cells) * values).sum(), (splatted * image).sum(), atol=1e-3)
    assert torch.equal(taps.inside.bool(), ((positions > -1) & (positions < size)).all(2))


@given(seeds, st.integers(1, 2), st.integers(1, 70), st.integers(1, 70))
def test_winograd_equals_the_direct_convolution(seed, batch, height, width):
    torch.manual_seed(seed)
    conv, x = torch.nn.Conv2d(8, 5, 3, padding=1).requires_grad_(False), torch.randn(batch, 8, height, width)
    assert torch.allclose(WinogradConv(conv)(x), conv(x), atol=1e-4)


@given(st.floats(-1e4, 1e4))
def test_asinh(value):
    assert np.isclose(asinh(torch.tensor(value)), np.arcsinh(value), rtol=1e-5, atol=1e-6)


@given(seeds, st.integers(-3, 3), st.integers(-3, 3))
def test_shift_costs_are_mean_squared_differences(seed, dx, dy):
    torch.manual_seed(seed)
    frame, reference = torch.rand(2, 9, 12)
    moved = F.pad(reference, (3,) * 4, value=torch.nan)[3 + dy : 12 + dy, 3 + dx : 15 + dx]
    assert torch.isclose(shift_costs(frame, reference, 3)[3 + dy, 3 + dx], (frame - moved).square().nanmean())


@pytest.mark.parametrize(("have", "want"), [((2, 0.5), (4, 0)), ((4, 0), (2, 0.5)), ((2, 0.5), (1, 0))])
def test_resampling_keeps_positions(have, want):
    def ramp(scale, phase):
        return ((torch.arange(16 * scale) - phase) / scale).expand(1, 3, 8 * scale, -1)

    assert (resample(ramp(*have), have, want) - ramp(*want))[..., 4:-4].abs().max() < 0.06


@pytest.mark.parametrize(("shift", "degrees"), [((25, -24), 0), ((-20, 7.3), 3), ((0.4, 0.2), -0.5)])
def test_large_shake_is_followed_to_a_fraction_of_a_pixel(shift, degrees):
    truth = scene(256, 256, 0, 0)
    reference, frame = (
        torch.from_numpy(expose(truth)),
        torch.from_numpy(expose(truth, shift, degrees, seed=1)),
    )
    (track,) = Tracker(reference).track(frame[None], [1])
    knots = 8 * pixel_grid(32, 32, "cpu").numpy() + 3.5
    move = cv2.getRotationMatrix2D((128, 128), degrees, 1)
    true = np.tensordot(move[:, :2], knots, 1) + (move[:, 2] + shift)[:, None, None] - knots
    assert np.median(np.hypot(*(track.flow.numpy() - true))[5:-5, 5:-5]) < 0.1
    assert track.match > 0.8
    assert abs(track.gain - 1) < 0.01


@pytest.mark.parametrize(("level", "noise"), [(0, 0), (0, 0.01), (0.002, 0.004), (0.3, 0.05), (1, 0)])
def test_motion_stays_put_where_there_is_nothing_to_see(level, noise):
    torch.manual_seed(0)
    frames = level + noise * torch.randn(5, 200, 260)
    for track in Tracker(frames[0]).track(frames[1:], [1] * 4):
        assert track.flow.abs().max() < 2
        assert track.flow.diff(2, dim=2).std() < 0.05  # no worms
        assert track.match > 0.6
        assert abs(track.gain - 1) < 0.1


def test_a_moving_thing_leaves_no_ghost():
    truth = scene()
    views = [truth.copy() for _ in range(5)]
    for k, view in enumerate(views):
        view[60:100, 10 + 42 * k : 40 + 42 * k] = 0.02, 0.6, 0.3
    frames = np.array([expose(view, (0.7 * k, 0.4 * k), seed=k) for k, view in enumerate(views)])
    path = np.s_[56:104]
    single = psnr(merge(frames[:1])[path], views[0][path])
    assert psnr(merge(frames, reference=0)[path], views[0][path]) > single - 0.5


def test_tiles_are_invisible():
    truth = scene(150, 170, 20, 60)
    mosaics = [expose(truth, (9.3 * k, -5.6 * k), 1.5 * k, noise=0.01, seed=k) for k in range(3)]
    model = load_merger("handheld", device="cpu")
    burst, _ = align_frames([make_frame(str(k), m) for k, m in enumerate(mosaics)], 0, model.device, QUIET)
    whole, tiled = (tiles.merge_image(model, burst, 2, QUIET, side).numpy() for side in (200, 90))
    assert psnr(tiled, whole) > 60


def test_more_frames_are_better_past_twenty_too():
    frames = np.array(shaken(truth := scene(40, 40), 45, noise=0.03))
    one, some, many = (psnr(merge(frames[:n], reference=0), truth, 8) for n in (1, 14, 45))
    assert one + 2 < some < many


def test_the_right_period_of_a_repeating_pattern_is_found():
    rng = np.random.default_rng(0)
    windows = np.kron(rng.uniform(0.15, 0.4, (17, 17)), np.pad(np.ones((11, 11)), 2, constant_values=9))
    burst = synthesise(np.dstack([windows] * 3).clip(0, 0.7), seed=4, size=192)
    planes = torch.from_numpy(burst.frames)
    plain, true = affine.affine_motion(planes[None])[0], burst.flow.mean((2, 3))
    assert np.abs(plain[:, :, 0].numpy() - true).max() > 3
    assert periodic.is_doubtful(planes, plain)
    assert np.abs(periodic.untangle(planes, plain)[:, :, 0].numpy() - true).max() < 0.15


def test_real_zoom_and_shear_are_not_taken_for_a_moire():
    planes = torch.from_numpy(
        synthesise(astronaut(), frames=6, size=256, max_zoom=0.03, max_shear=0.03).frames
    )
    plain = affine.affine_motion(planes[None])[0]
    assert periodic.is_doubtful(planes, plain)
    assert torch.equal(periodic.untangle(planes, plain), plain)


def test_a_large_challenge_burst_is_as_good_in_tiles(monkeypatch):
    burst = synthesise(astronaut(), seed=1, frames=4, size=296)
    whole = merge(burst.frames, kind="challenge")
    monkeypatch.setattr(tiles, "MIN_TILE", 40)
    monkeypatch.setattr(tiles, "working_memory", lambda _: 0)
    tiled = merge(burst.frames, kind="challenge", device="cpu")
    assert not np.array_equal(tiled, whole)
    assert psnr(tiled, burst.truth, 40) > psnr(whole, burst.truth, 40) - 0.2


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("kind", ["challenge", "handheld"])
def test_cuda_agrees_with_the_cpu(kind):
    frames = synthesise(astronaut(), kind).frames
    on_cpu = merge(frames, kind=kind, device="cpu")
    assert all(psnr(merge(frames, kind=kind, device="cuda"), on_cpu) > 45 for _ in range(2))


@pytest.mark.parametrize(
    "frames",
    [
        np.full((2, 32, 32), np.nan),
        np.full((2, 32, 32), 900.0),
        np.zeros((2, 32, 32), np.uint16),
        np.zeros((32, 32)),
        np.zeros((2, 8, 8)),
        np.zeros((101, 16, 16)),
    ],
)
def test_the_library_refuses_bad_frames(frames):
    with pytest.raises(UsageError):
        merge(frames)
