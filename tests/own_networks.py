"""Tiny networks, each with a habit of the published ones."""

import torch
from torch import nn

print("a network's module may print as it is imported")


class Plain(nn.Module):
    def __init__(self, width=4, bias=True):
        super().__init__()
        self.enter = nn.Conv2d(4, width, 1, bias=bias)
        self.enlarge = nn.Sequential(nn.Conv2d(width, 3 * 8 * 8, 1), nn.PixelShuffle(8))

    def forward(self, bursts):
        return self.enlarge(self.enter(bursts.mean(1))) * 0.1 + 0.2


class FirstOnly(Plain):
    def forward(self, bursts):
        return super().forward(bursts[0][None])


class Squeezed(Plain):
    def forward(self, bursts):
        count, _, height, width = bursts.squeeze(0).shape
        return super().forward(bursts.view(1, count, 4, height, width))[0]


class NoBatchAxis(Plain):
    def forward(self, burst):
        assert burst.ndim == 4
        return super().forward(burst[None])[0]


class WithExtras(Plain):
    def forward(self, bursts):
        return super().forward(bursts), {"offsets": bursts}


class Wrapped(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = Plain()

    def forward(self, bursts):
        return self.net(bursts)


class Tied(Plain):
    def __init__(self):
        super().__init__()
        self.again = self.enter


class EightFrames(Plain):
    def forward(self, bursts):
        return super().forward(bursts.view(-1, 8, *bursts.shape[2:]))


def pretrained():
    network = Plain()
    network.load_state_dict(torch.load("plain.pth"))
    return network
