"""Starting a small burst network from the strongest channels of a large one."""

import torch
from torch import Tensor, nn

from burstsr_cli.engine.burst.model.network import Block, BurstNet, Stage

ALL = slice(None)


def made(conv: nn.Conv2d) -> Tensor:
    """The length of the weights that make each output channel."""
    return conv.weight.flatten(1).norm(dim=1)


def read(conv: nn.Conv2d) -> Tensor:
    """And of those that read each input channel."""
    return conv.weight.transpose(0, 1).flatten(1).norm(dim=1)


def strongest(strength: Tensor, count: int) -> Tensor:
    return strength.topk(count).indices


def copy(small: nn.Module, large: nn.Module, rows: Tensor | slice, columns: Tensor | slice) -> None:
    """A layer's weight, by its first two axes, and its bias."""
    for name, values in large.named_parameters():
        small.get_parameter(name).copy_(values[rows][:, columns] if name == "weight" else values[rows])


def copy_block(small: Block, large: Block, channels: Tensor) -> None:
    hidden = strongest(made(large.a) * read(large.b), small.a.out_channels)
    copy(small.a, large.a, hidden, channels)
    copy(small.b, large.b, channels, hidden)


def copy_stage(small: Stage, large: Stage, fine: Tensor) -> None:
    ours, theirs = small.trust, large.trust
    first, second = (
        strongest(made(a) * read(b), ours.a.out_channels)
        for a, b in ((theirs.a, theirs.b), (theirs.b, theirs.c))
    )
    copy(ours.a, theirs.a, first, ALL)
    copy(ours.b, theirs.b, second, first)
    copy(ours.c, theirs.c, ALL, second)
    ours.reference_bias.copy_(theirs.reference_bias)

    coarse = strongest(made(large.down), small.down.out_channels)
    copy(small.enter, large.enter, fine, ALL)
    copy(small.down, large.down, coarse, fine)
    copy(small.up, large.up, coarse, fine)
    copy(small.leave, large.leave, ALL, fine)
    for part, channels in ("before", fine), ("middle", coarse), ("after", fine):
        for block, source in zip(getattr(small, part), getattr(large, part)):
            copy_block(block, source, channels)


@torch.no_grad()
def prune_into(small: BurstNet, large: BurstNet) -> None:
    """No layer of `small` may be the wider one. Stages and blocks that `large` lacks keep their weights."""
    pairs = list(zip(small.stages, large.stages))
    # The fine channels carry each stage's state to the next, so all stages keep the same ones.
    strength = torch.stack([made(stage.enter) * read(stage.leave) for _, stage in pairs]).sum(0)
    fine = strongest(strength, small.stages[0].enter.out_channels)
    for ours, theirs in pairs:
        copy_stage(ours, theirs, fine)
