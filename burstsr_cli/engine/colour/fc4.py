"""FC4 (Hu, Wang and Lin 2017): each region proposes an illuminant, and confidence weighs the proposals."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from burstsr_cli.engine.colour.voting import scaled_size
from burstsr_cli.engine.runtime.batch_norm import BatchNorm2d

Pooling = Literal["length", "separate", "uniform"]
Trunk = Literal["pixels", "squeezenet"]

MAX_SIDE, MAX_WIDTH, MAX_PASSES = 2048, 256, 4
REACH = math.radians(1.5)  # of a known light's pull on an estimate
# The mean error in degrees rises in a line with the degrees by which a photo's views disagree. Fitted on
# crops of INTEL-TAU through simulated sensors.
LEAST_ERROR, ERROR_PER_DISCORD = 1.0, 2.7


class Votes(NamedTuple):
    local: Tensor  # (B, 3, h, w), unit RGB
    confidence: Tensor  # (B, 1, h, w), summing to 1 in each image

    @property
    def illuminant(self) -> Tensor:
        """(B, 3), unit RGB."""
        return F.normalize((self.local * self.confidence).sum((2, 3)))


class Verdict(NamedTuple):
    votes: Votes  # a batch of one, on the CPU
    uncertainty: float | None  # the degrees by which the estimate is expected to be off


def degrees_between(first: Tensor, second: Tensor) -> Tensor:
    """For RGB vectors (..., 3) of any length, whose shapes broadcast."""
    first, second = torch.broadcast_tensors(first, second)
    return torch.atan2(torch.linalg.cross(first, second).norm(dim=-1), (first * second).sum(-1)).rad2deg()


def as_batch(small: np.ndarray, network: nn.Module) -> Tensor:
    """A picture (h, w, 3) as (1, 3, h, w), on the network's device."""
    return torch.from_numpy(small).permute(2, 0, 1)[None].to(next(network.parameters()).device)


def averaged(views: Votes) -> Votes:
    """The votes of several views of one picture as a batch of one, on the CPU."""
    weighted = (views.local * views.confidence).mean(0, keepdim=True)
    return Votes(F.normalize(weighted, eps=1e-30).cpu(), views.confidence.mean(0, keepdim=True).cpu())


def count_votes(rgb: Tensor, logit: Tensor, voting: Tensor, pooling: Pooling) -> Votes:
    """Confidence is the length of `rgb`, or the softmax of a `separate` logit, or `uniform`.

    Regions in which `voting` (B, 1, H, W) is 0 throughout get none.
    """
    length = (rgb.square().sum(1, keepdim=True) + 1e-20).sqrt()
    score = {"length": length.log(), "separate": logit, "uniform": torch.zeros_like(logit)}[pooling]
    voting = F.interpolate(voting, (8 * rgb.shape[2], 8 * rgb.shape[3]))  # MPS pools whole blocks only
    score = score.masked_fill(F.avg_pool2d(voting, 8) == 0, -1e4)
    return Votes(rgb / length, score.flatten(2).softmax(2).view_as(score))


def who_votes(image: Tensor) -> Tensor:
    return image.sum(1, keepdim=True).sign()


def interleaved(small: Tensor, side: int) -> Tensor:
    """Four thumbnails of one picture (1, 3, h, w), each shifted so that other pixels share a block."""
    square = F.interpolate(small, (2 * side,) * 2, mode="nearest-exact")[0]
    shifts = {(0, 0): (0, 0), (0, 1): (1, -1), (1, 0): (-1, 2), (1, 1): (2, 1)}
    return torch.stack([square[:, y::2, x::2].roll(shift, (1, 2)) for (y, x), shift in shifts.items()])


class Estimator(nn.Module, ABC):
    """Takes linear RGB (B, 3, H, W), 0 or more, of any exposure. Returns the votes of each of its passes."""

    for_developed = False

    def __init__(self, side: int, pooling: Pooling):
        super().__init__()
        self.side, self.pooling = side, pooling
        self.lights = torch.empty(0, 3)  # unit RGB: illuminants as the camera is known to see them

    @abstractmethod
    def size_for(self, shape: Sequence[int]) -> tuple[int, int]:
        """The height and width up to which the network has a use for a photo of this shape."""

    @abstractmethod
    def views(self, small: Tensor) -> Tensor:
        """The batch to run for one picture of that size, given as (1, 3, h, w)."""

    def vote(self, small: np.ndarray) -> Verdict:
        """For one picture (h, w, 3) of that size, from `voters`."""
        each = self(self.views(as_batch(small / small.max(), self)))[-1]
        local, confidence = together = averaged(each)
        pulled = Votes(local * self.pull(together.illuminant)[..., None, None], confidence)
        if len(each.local) == 1:
            return Verdict(pulled, None)
        discord = degrees_between(each.illuminant.cpu(), together.illuminant).mean().item()
        return Verdict(pulled, LEAST_ERROR + ERROR_PER_DISCORD * discord)

    def pull(self, estimate: Tensor) -> Tensor:
        """The gains that move `estimate` (1, 3) half way to the known lights near it, if there are any."""
        weights = (-((self.lights - estimate) / REACH).square().sum(1) / 2).exp()
        nearby = F.normalize(weights @ self.lights + 0.05 * estimate)
        return (1 + nearby / estimate.clamp(min=1e-6)) / 2


class Fire(nn.Module):
    def __init__(self, inputs: int, squeezed: int):
        super().__init__()
        self.squeeze = nn.Conv2d(inputs, squeezed, 1)
        self.expand1x1 = nn.Conv2d(squeezed, 4 * squeezed, 1)
        self.expand3x3 = nn.Conv2d(squeezed, 4 * squeezed, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        x = self.squeeze(x).relu_()
        return torch.cat([self.expand1x1(x), self.expand3x3(x)], 1).relu_()


class SqueezeFC4(Estimator):
    """As published. `features` is SqueezeNet 1.1 to its seventh fire module, with torchvision's keys."""

    def __init__(self, side: int, pooling: Pooling):
        super().__init__(side, pooling)
        pool = nn.MaxPool2d(3, 2, ceil_mode=True)
        self.features = nn.Sequential(
            *(nn.Conv2d(3, 64, 3, 2), nn.ReLU(), pool),
            *(Fire(64, 16), Fire(128, 16), pool),
            *(Fire(128, 32), Fire(256, 32), pool),
            *(Fire(256, 48), Fire(384, 48), Fire(384, 64), pool),
        )
        last = nn.Conv2d(64, 4, 1)
        nn.init.ones_(last.get_parameter("bias"))  # no colour starts out dead behind the ReLU
        self.head = nn.Sequential(
            nn.ZeroPad2d((2, 3, 2, 3)), nn.Conv2d(512, 64, 6), nn.ReLU(), nn.Dropout(0.5), last
        )

    def size_for(self, shape: Sequence[int]) -> tuple[int, int]:
        return scaled_size(shape, self.side)

    def views(self, small: Tensor) -> Tensor:
        return F.interpolate(small, scaled_size(small.shape[2:], self.side, enlarge=True), mode="bilinear")

    def forward(self, image: Tensor) -> list[Votes]:
        mean, deviation = image.new_tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
        encoded = (image / (image.amax((1, 2, 3), keepdim=True) + 1e-12)) ** (1 / 2.2)
        x = ((encoded - mean) / deviation).contiguous(memory_format=torch.channels_last)
        rgb, logit = self.head(self.features(x)).split(3, 1)
        return [count_votes(rgb.relu() + 1e-6, logit, who_votes(image), self.pooling)]


def gather(inputs: int, outputs: int) -> nn.Module:
    """Detects colours, and keeps the strongest response of each 2 x 2 block."""
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 1, bias=False), nn.MaxPool2d(2), BatchNorm2d(outputs), nn.ReLU(True)
    )


class Context(nn.Module):
    """Lets each region see a summary of the whole picture, and the colour of the present guess."""

    def __init__(self, width: int):
        super().__init__()
        self.summary = nn.Sequential(nn.Linear(2 * width + 3, width), nn.ReLU(), nn.Linear(width, width))
        last = BatchNorm2d(width)
        nn.init.constant_(last.weight, 0.3)
        self.update = nn.Sequential(
            *(nn.Conv2d(width, width, 1, bias=False), BatchNorm2d(width), nn.ReLU(True)),
            *(nn.Conv2d(width, width, 1, bias=False), last),
        )

    def forward(self, x: Tensor, guess: Tensor) -> Tensor:
        whole = torch.cat([x.mean((2, 3)), F.max_pool2d(x, x.shape[2:]).flatten(1), guess], 1)
        return x + self.update(x + self.summary(whole)[..., None, None])


class Pass(nn.Module):
    """From a picture corrected by a guess, each region's change to that guess's logarithm, and a logit."""

    def __init__(self, width: int):
        super().__init__()
        self.colours = nn.Sequential(
            *(nn.Conv2d(6, width // 4, 1), nn.ReLU(True)),
            *(gather(width // 4, width // 2), gather(width // 2, width), gather(width, width)),
        )
        self.contexts = nn.ModuleList(Context(width) for _ in range(2))
        self.head = nn.Conv2d(width, 4, 1)
        for weight in self.head.parameters():
            nn.init.zeros_(weight)

    def forward(self, logs: Tensor, voting: Tensor, guess: Tensor) -> list[Tensor]:
        level = logs.mean(1, keepdim=True)
        planes = [
            (logs - level) * (3 * voting),
            level * voting / 2,
            (level / 2).exp() * voting - 1,
            voting - 1,
        ]
        x = self.colours(torch.cat(planes, 1).contiguous(memory_format=torch.channels_last))
        tint = 4 * (guess - guess.mean(1, keepdim=True) - guess.new_tensor([-0.1, 0.4, -0.3]))  # 0 on average
        for context in self.contexts:
            x = context(x, tint.clamp(-8, 8))
        return self.head(x).split(3, 1)


class PixelFC4(Estimator):
    """FC4's pooling on a trunk that reads single pixels, so that a photo's resolution hardly matters.

    The first pass corrects grey world's guess, and each further one the pass before it (C4; Yu et al. 2020).
    """

    def __init__(self, side: int, pooling: Pooling, width: int, passes: int):
        super().__init__(side, pooling)
        self.passes = nn.ModuleList(Pass(width) for _ in range(passes))

    def size_for(self, shape: Sequence[int]) -> tuple[int, int]:
        return min(shape[0], 2 * self.side), min(shape[1], 2 * self.side)

    def views(self, small: Tensor) -> Tensor:
        return interleaved(small, self.side)

    def forward(self, image: Tensor) -> list[Votes]:
        voting = who_votes(image)
        grey = image.sum((2, 3)) / (voting.sum((2, 3)) + 1e-6) + 1e-12
        level = grey.norm(dim=1, keepdim=True)
        logs = (image / level[..., None, None] + 0.002).log()
        estimate, votes = grey / level, []
        for one in self.passes:
            guess = (estimate.detach() + 1e-3).log()
            change, logit = one(logs - guess[..., None, None], voting, guess)
            rgb = (guess[..., None, None] + (0.2 * change).clamp(-8, 8)).exp()
            votes.append(count_votes(rgb, logit, voting, self.pooling))
            estimate = votes[-1].illuminant
        return votes


def build_estimator(
    trunk: Trunk, side: int, pooling: Pooling, width: int, passes: int, lights: Sequence[Sequence[float]] = ()
) -> Estimator:
    """`side` is the short side at which it sees a photo; `width` and `passes` are for the `pixels` trunk."""
    known = trunk in get_args(Trunk) and pooling in get_args(Pooling) and isinstance(side, int)
    if not (known and 32 <= side <= MAX_SIDE and 4 <= width <= MAX_WIDTH and 1 <= passes <= MAX_PASSES):
        raise ValueError("not a white-balance network")
    network = SqueezeFC4(side, pooling) if trunk == "squeezenet" else PixelFC4(side, pooling, width, passes)
    network.lights = F.normalize(torch.tensor(lights, dtype=torch.float32).view(-1, 3).nan_to_num().abs())
    return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
