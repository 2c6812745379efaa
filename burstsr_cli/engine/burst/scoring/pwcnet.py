"""PWC-Net (Sun et al. 2018), the flow of the official AlignedPSNR. Its weights come from a download."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from burstsr_cli.engine.burst.scoring.alignment import resize, warp
from burstsr_cli.engine.burst.scoring.cost_volume import SIDE, SLOPE, cost_volume
from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.formats.weights import read_weights
from burstsr_cli.engine.storage.model_files import ModelFile

FEATURES = (3, 16, 32, 64, 96, 128, 196)  # by level: level k is 2^k times smaller than the image
DECODER = (128, 128, 96, 64, 32)
REFINER = ((128, 1), (128, 2), (128, 4), (96, 8), (64, 16), (32, 1), (2, 1))  # channels, dilation
COARSEST, FINEST = 6, 2
FLOW_UNIT = 20  # image pixels
NUMERALS = ("One", "Two", "Thr", "Fou", "Fiv", "Six")  # how the weight file counts


def convolution(before: int, after: int, stride: int = 1, dilation: int = 1) -> nn.Conv2d:
    return nn.Conv2d(before, after, 3, stride, dilation, dilation)


def activated(layers: Sequence[nn.Module]) -> nn.Sequential:
    return nn.Sequential(*(part for layer in layers for part in (layer, nn.LeakyReLU(SLOPE, inplace=True))))


def decoder_input(level: int) -> int:
    return SIDE**2 + (0 if level == COARSEST else FEATURES[level] + 4)


class Decoder(nn.Module):
    """One level's flow, from its features and the result of the level above."""

    def __init__(self, level: int):
        super().__init__()
        self.level = level
        if level < COARSEST:
            self.upflow = nn.ConvTranspose2d(2, 2, 4, 2, 1)
            self.upfeat = nn.ConvTranspose2d(decoder_input(level + 1) + sum(DECODER), 2, 4, 2, 1)
        self.layers = nn.ModuleList(
            convolution(decoder_input(level) + sum(DECODER[:index]), after)
            for index, after in enumerate((*DECODER, 2))
        )

    def forward(
        self, first: Tensor, second: Tensor, above: tuple[Tensor, Tensor] | None
    ) -> tuple[Tensor, Tensor]:
        context = []
        if above:
            flow = self.upflow(above[0])
            context = [first, flow, self.upfeat(above[1])]
            # The original moves by flow / (size - 1) of the image, and zeroes what touches its edge.
            span = (second.shape[3] - 1, second.shape[2] - 1)
            pixels = flow * (FLOW_UNIT / 2**self.level)
            second = warp(second, pixels, span) * (warp(torch.ones_like(second[:, :1]), pixels, span) > 0.999)
        features = torch.cat([cost_volume(first, second), *context], 1)
        features = features.contiguous(memory_format=torch.channels_last)
        for layer in self.layers[:-1]:
            features = torch.cat([F.leaky_relu_(layer(features), SLOPE), features], 1)
        return self.layers[-1](features), features


class PWCNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.extractor = nn.ModuleList(
            activated([convolution(before, after, 2), convolution(after, after), convolution(after, after)])
            for before, after in pairwise(FEATURES)
        )
        self.decoders = nn.ModuleDict(
            {str(level): Decoder(level) for level in range(COARSEST, FINEST - 1, -1)}
        )
        layers = pairwise([(decoder_input(FINEST) + sum(DECODER), 0), *REFINER])
        self.refiner = activated(
            [convolution(before, after, 1, step) for (before, _), (after, step) in layers]
        )[:-1]

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        """Two RGB images (B, 3, H, W), 0..1 -> (B, 2, H, W): (dx, dy) in pixels, from first to second."""
        height, width = first.shape[2:]
        size = tuple(side + -side % 2**COARSEST for side in (height, width))
        # TF32 would move the flow by more than the protocol allows.
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            pyramid = [resize(torch.cat([first, second]), size).contiguous(memory_format=torch.channels_last)]
            for stage in self.extractor:
                pyramid.append(stage(pyramid[-1]))
            result = None
            for level, decoder in self.decoders.items():
                flow, features = result = decoder(*pyramid[int(level)].chunk(2), result)
            flow = resize(flow + self.refiner(features), (height, width))
        return flow * flow.new_tensor([width / size[1], height / size[0]]).view(2, 1, 1) * FLOW_UNIT


def official_name(name: str) -> str:
    """The weight file's name for one of our tensors."""
    match name.split("."):
        case ["extractor", level, *rest]:
            parts = ["Extractor", NUMERALS[int(level)]]
        case ["decoders", level, "layers", index, kind]:
            parts, rest = [NUMERALS[int(level) - 1], NUMERALS[int(index)]], ["0", kind]
        case ["decoders", level, upsampler, *rest]:
            parts = [NUMERALS[int(level) - 1], upsampler.title()]
        case [_, *rest]:
            parts = ["Refiner", "Main"]
    return ".".join([f"module{part}" for part in parts] + rest)


def load_pwcnet(path: Path) -> PWCNet:
    """Every tensor of the official file must be there in its shape, and nothing else may be."""
    stored = read_weights(path)
    if not all(tensor.isfinite().all() for tensor in stored.values()):
        raise FileError(path, "holds weights that are not finite")
    network = PWCNet()
    ours = {official_name(name): name for name in network.state_dict()}
    weights = {ours.get(name, f"unknown {name}"): tensor for name, tensor in stored.items()}
    return ModelFile(path, {}, weights).load_into(network).eval().requires_grad_(False)
