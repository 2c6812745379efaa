"""The weight update: Adam, or Muon (Jordan et al. 2024) for the hidden layers and Adam for the rest."""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from burstsr_cli.engine.errors import UsageError
from burstsr_cli.engine.runtime.devices import bfloat16_is_fast
from burstsr_cli.engine.training.task import Task

MOMENTUM = 0.95
ADAM_BESIDE_MUON = 0.5  # Adam's share of the rate


def orthogonalise(x: Tensor) -> Tensor:
    """Push the singular values of (B, rows, columns) matrices towards 1, by five Newton-Schulz steps."""
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)
    x = x.bfloat16() if bfloat16_is_fast(x.device) else x
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.float()


class Muon(torch.optim.Optimizer):
    """Unlike torch's own, it takes convolutions, and updates a group's equally shaped weights as a batch."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            weights, rate = group["params"], group["lr"]
            grads = [torch.zeros_like(w) if w.grad is None else w.grad for w in weights]
            grad = torch.stack(grads).flatten(2)
            state = self.state[weights[0]]
            if not state:
                state["momentum"] = torch.zeros_like(grad)
            update = orthogonalise(grad.lerp(state["momentum"].lerp_(grad, 1 - MOMENTUM), MOMENTUM))
            update = update.view(-1, *weights[0].shape) * (0.2 * grad.shape[-1] ** 0.5)  # as large as Adam's
            new = torch.stack(weights) * (1 - rate * group["weight_decay"]) - rate * update
            for weight, values in zip(weights, new):
                weight.copy_(values)


class Optimiser:
    """The recipe's update rule and schedule. Rates are tensors, so that a CUDA graph sees them change."""

    def __init__(self, task: Task):
        self.recipe = recipe = task.recipe
        device, muon = task.setup.device, recipe.optimiser == "muon"
        hidden: dict[Any, list[Tensor]] = defaultdict(list)
        plain: dict[Any, list[Tensor]] = defaultdict(list)
        self.weights = {name: w for name, w in task.model.named_parameters() if w.requires_grad}
        if not self.weights:
            raise UsageError("the network has no parameters to train")
        for name, weight in self.weights.items():
            if muon and task.is_hidden(name, weight):
                hidden[task.rate_factor(name), weight.shape].append(weight)
            else:
                plain[task.rate_factor(name) * (ADAM_BESIDE_MUON if muon else 1), None].append(weight)

        def groups(weights: dict[Any, list[Tensor]]) -> list[dict[str, Any]]:
            return [
                {"params": members, "factor": factor, "lr": torch.zeros((), device=device)}
                for (factor, _), members in weights.items()
            ]

        self.parts: list[torch.optim.Optimizer] = []
        if hidden:
            self.parts.append(Muon(groups(hidden), {"weight_decay": recipe.weight_decay}))
        if plain:
            adam = torch.optim.Adam(
                groups(plain),
                betas=recipe.betas,
                weight_decay=0 if muon else recipe.weight_decay,
                decoupled_weight_decay=recipe.optimiser == "adamw",
                fused=True,
                capturable=device.type == "cuda",
            )
            self.parts.append(adam)

    def set_rate(self, step: int, spent: float) -> float:
        """For this step, with the share `spent` of the budget gone."""
        recipe = self.recipe
        fall = {"linear": 1 - spent, "cosine": (1 + math.cos(math.pi * spent)) / 2, "constant": 1}
        rate = recipe.rate * fall[recipe.schedule] * min(1, (step + 1) / max(recipe.warmup, 1))
        for part in self.parts:
            for group in part.param_groups:
                group["lr"].fill_(rate * group["factor"])
        return rate

    def step(self) -> None:
        for weight in self.weights.values():
            if weight.grad is not None:
                weight.grad.nan_to_num_(0, 0, 0)  # one overflow under a finite loss should not end a long run
        if self.recipe.clip:
            nn.utils.clip_grad_norm_(self.weights.values(), self.recipe.clip)
        for part in self.parts:
            part.step()

    def state(self) -> dict[str, Tensor]:
        """The moments, as `<parameter>/<moment>`."""
        return {
            f"{name}/{key}": value
            for part in self.parts
            for name, weight in self.weights.items()
            for key, value in part.state.get(weight, {}).items()
        }

    def restore(self, state: dict[str, Tensor]) -> None:
        owners = {w: part for part in self.parts for group in part.param_groups for w in group["params"]}
        for label, value in state.items():
            name, _, key = label.rpartition("/")
            weight = self.weights[name]
            # Fused Adam needs its moments laid out in memory as the weight is.
            like = torch.empty_like(weight if value.shape == weight.shape else value, device=weight.device)
            owners[weight].state[weight][key] = like.copy_(value)
