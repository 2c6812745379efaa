"""The network for developed pictures, most of which have the colours that their maker meant.

A sunset and a room under tungsten are both orange, and a compromise suits neither. So the network
answers twice, once for a slight cast or none and once for a strong one, and gives the odds between the two.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from burstsr_cli.engine.colour.fc4 import (
    MAX_SIDE,
    MAX_WIDTH,
    Context,
    Verdict,
    Votes,
    as_batch,
    averaged,
    count_votes,
    degrees_between,
    gather,
    interleaved,
    who_votes,
)

TRUNK = "casts"  # its name in a model file
DARKEST = 0.004  # added before the logarithm: below it, the colours of an 8-bit picture are mostly rounding
# Spoiling a good photo is worse than leaving a cast, and a vague answer gains little even if there is one. So
# the log odds are lowered by the model's `caution`, and by DOUBT for each factor of e in the strong answer's
# expected error over USUAL_ERROR. DECISIVENESS keeps most pictures clear of a compromise.
DOUBT, USUAL_ERROR, DECISIVENESS = 3.0, 4.0, 3.0
TASTE = 2.0  # degrees: a tint this small is as likely meant as not, so half of it stays


class Answer(NamedTuple):
    votes: Votes
    log_error: Tensor  # (B,), of the degrees by which it expects to be off
    log_odds: Tensor  # (B,), that the cast is strong


class Answers(NamedTuple):
    slight: Answer
    rough: Answer  # for a strong cast, from the picture as it is
    strong: Answer  # from the picture corrected by the rough answer


def sparing_taste(votes: Votes) -> Votes:
    """`votes` drawn towards grey: nearly all the way for the faintest tints, and hardly for a clear cast."""
    cast = votes.illuminant
    size = degrees_between(cast, torch.ones(3)).square()
    spared = cast ** (TASTE**2 / (size + TASTE**2))
    return votes._replace(local=F.normalize(votes.local / spared[..., None, None]))


class Look(nn.Module):
    """One look at a picture that is corrected by a guess, giving `answers` changes to that guess."""

    def __init__(self, width: int, answers: int):
        super().__init__()
        self.colours = nn.Sequential(
            gather(8, width // 4), gather(width // 4, width // 2), gather(width // 2, width)
        )
        self.contexts = nn.ModuleList(Context(width) for _ in range(2))
        self.head = nn.Conv2d(width, 6 * answers, 1)
        for weight in self.head.parameters():
            nn.init.zeros_(weight)

    def forward(self, logs: Tensor, shared: Tensor, voting: Tensor, guess: Tensor) -> list[Answer]:
        """`logs` (B, 3, H, W) and `guess` (B, 3) are logarithms. No guess changes the `shared` planes."""
        chroma = torch.tanh(logs - guess[..., None, None]) * voting  # so no vivid colour drowns the rest
        x = self.colours(torch.cat([2 * chroma, shared], 1).contiguous(memory_format=torch.channels_last))
        for context in self.contexts:
            x = context(x, 2 * guess)
        answers = []
        for planes in self.head(x).split(6, 1):
            change, logit, figures = planes.split((3, 1, 2), 1)
            rgb = (guess[..., None, None] + (0.3 * change).clamp(-8, 8)).exp()
            log_error, log_odds = figures.mean((2, 3)).unbind(1)
            answers.append(Answer(count_votes(rgb, logit, voting, "separate"), 1 + log_error, log_odds))
        return answers


class CastNetwork(nn.Module):
    """Takes linear sRGB (B, 3, H, W) with white at 1. Exposure matters: highlights say most about a cast."""

    for_developed = True

    def __init__(self, width: int, side: int = 48, caution: float = 0):
        super().__init__()
        self.side, self.caution = side, caution
        self.first, self.second = Look(width, answers=2), Look(width, answers=1)

    def forward(self, image: Tensor) -> Answers:
        voting = who_votes(image)
        logs = (image + DARKEST).log()
        level = logs.mean(1, keepdim=True)
        contrast = (level - F.avg_pool2d(level, 3, 1, 1, count_include_pad=False)).abs().clamp(max=1)
        shared = torch.cat([2 * image.sqrt() - 1, 2 * contrast * voting, voting - 1], 1)
        logs = logs - level

        slight, rough = self.first(logs, shared, voting, image.new_zeros(len(image), 3))
        guess = (rough.votes.illuminant.detach() + 1e-3).log()
        (strong,) = self.second(logs, shared, voting, guess - guess.mean(1, keepdim=True))
        return Answers(slight, rough, strong._replace(log_odds=strong.log_odds + rough.log_odds.detach()))

    def size_for(self, shape: Sequence[int]) -> tuple[int, int]:
        return min(shape[0], 2 * self.side), min(shape[1], 2 * self.side)

    def vote(self, small: np.ndarray) -> Verdict:
        """For one picture (h, w, 3) of that size, from `voters`."""
        answers = self(interleaved(as_batch(small, self), self.side))
        slight, strong = (
            Answer(averaged(answer.votes), answer.log_error.mean().cpu(), answer.log_odds.mean().cpu())
            for answer in (answers.slight, answers.strong)
        )
        slight = slight._replace(votes=sparing_taste(slight.votes))
        doubt = DOUBT * (strong.log_error - math.log(USUAL_ERROR))
        choice = torch.sigmoid(DECISIVENESS * (strong.log_odds - self.caution - doubt))
        votes = Votes(*(torch.lerp(one, other, choice) for one, other in zip(slight.votes, strong.votes)))

        slight_error, strong_error = (
            torch.hypot(degrees_between(votes.illuminant, answer.votes.illuminant), answer.log_error.exp())
            for answer in (slight, strong)
        )
        chance = torch.sigmoid(strong.log_odds - self.caution)
        return Verdict(votes, torch.lerp(slight_error, strong_error, chance).item())


def build_cast_network(trunk: str, side: int, width: int, caution: float) -> CastNetwork:
    fits = isinstance(side, int) and 32 <= side <= MAX_SIDE and 4 <= width <= MAX_WIDTH
    if not (trunk == TRUNK and fits and math.isfinite(caution)):
        raise ValueError("not a network for developed pictures")
    return CastNetwork(width, side, caution).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
