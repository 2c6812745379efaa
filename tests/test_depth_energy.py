from copy import deepcopy
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from burstsr_cli.engine.depth.denoising import load_denoiser
from burstsr_cli.engine.depth.filters import FilterBank
from burstsr_cli.engine.depth.network import DepthNet, Frames
from burstsr_cli.engine.depth.scenes import render_scene
from burstsr_cli.engine.depth.sensor import Sensor
from burstsr_cli.engine.depth.solver import Solver
from burstsr_cli.engine.depth.survey import survey
from burstsr_cli.engine.training.recipe_files import load_recipe

RECIPES = ["depth", "depth-deep", "depth-original"]


def batch(count=2, size=(32, 40)):
    rng = np.random.default_rng(3)
    frames = Frames.of([survey(Sensor().read(render_scene(rng, *size), rng)) for _ in range(count)])
    return Frames(*(part.double() if part.is_floating_point() else part for part in frames))


def bundled():
    """A copy, since the loaded model is shared."""
    return deepcopy(load_denoiser(device="cpu")).double()


def network(recipe):
    torch.manual_seed(0)
    return DepthNet(**load_recipe(recipe).model.model_dump()).double()


@given(
    st.integers(1, 20),
    st.integers(1, 20),
    st.lists(st.integers(1, 9), max_size=3),
    st.sampled_from(["axes", "5x5"]),
)
def test_the_adjoint_is_the_transpose(height, width, spans, neighbours):
    bank, rng = FilterBank.of(spans, neighbours), np.random.default_rng(0)
    image, responses = (torch.from_numpy(rng.normal(size=(2, n, height, width))) for n in (1, len(bank)))
    torch.testing.assert_close((bank(image) * responses).sum(), (image * bank.adjoint(responses)).sum())


def test_the_filters_derivatives_match_finite_differences():
    bank, image = (
        FilterBank.of([1, 2], "axes"),
        torch.rand(1, 1, 5, 6, dtype=torch.float64, requires_grad=True),
    )
    assert torch.autograd.gradcheck(lambda x: bank.adjoint(bank(x).sin()), image)


@pytest.mark.parametrize("recipe", RECIPES)
def test_the_gradient_matches_autograd(recipe):
    frames = batch()
    energy, _ = network(recipe).energy(frames, strength=1.7)
    surface = (frames.inverse + frames.noise * torch.randn_like(frames.noise)).requires_grad_()
    torch.testing.assert_close(
        energy.gradient(surface), torch.autograd.grad(energy(surface).sum(), surface)[0]
    )


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("momentum", [0, 0.5])
@torch.no_grad()
def test_the_energy_falls_under_line_search_however_long_the_step(recipe, momentum):
    frames, net = batch(), network(recipe)
    energy, _ = net.energy(frames)
    solvers = [Solver(steps, 30, momentum, False, True, net.plan.precondition) for steps in range(4)]
    values = [energy(solver(energy, frames.noise)) for solver in solvers]
    assert all((after <= before).all() for before, after in pairwise(values))
    assert (values[-1] < values[0]).all()
    assert (
        energy(Solver(1, 30, 0, False, False, net.plan.precondition)(energy, frames.noise)) > values[0]
    ).all()


@torch.no_grad()
def test_working_filter_by_filter_changes_nothing(monkeypatch):
    frames, net = batch(), bundled()
    whole = net(frames)[0]
    monkeypatch.setattr("burstsr_cli.engine.depth.energy.LARGE", 0)
    assert len(net.energy(frames)[0].parts()) == 18
    torch.testing.assert_close(net(frames)[0], whole)


def test_the_bundled_steps_come_near_the_energys_minimum():
    frames, net = batch(), bundled()
    energy, _ = net.energy(frames)
    start, reached = energy(energy.data.observed), energy(net(frames)[0])
    least = energy(Solver(150, 0.6, 0.5, False, False, True)(energy, frames.noise))
    assert (reached - least < 0.03 * (start - least)).all()


def test_the_loss_reaches_every_weight_through_the_steps():
    frames, net = batch(4, (64, 64)), bundled().requires_grad_()
    surface, choices = net(frames)
    (surface.square().sum() + choices.logits.sum()).backward()
    assert all(weight.grad.abs().sum() > 0 for weight in net.parameters())


@given(st.floats(0.001, 0.02), st.sampled_from([0, 1, 2]), st.sampled_from([0, 1]))
def test_the_survey_finds_the_noise_at_each_distance(noise, growth, grain):
    clean = np.tile(1 / np.linspace(1, 0.4, 200, dtype=np.float32), (150, 1))
    sensor = Sensor(noise=noise, growth=growth, grain=grain, step=0, jitter=0, holes=0)
    frame = survey(sensor.read(clean, np.random.default_rng(0)))
    ratio = frame.noise * clean**2 / frame.distance / (noise * clean**growth)
    assert 0.75 < ratio[:, :20].mean() < 1.25 and 0.75 < ratio[:, -20:].mean() < 1.25
