"""The stored burst sets for torch's `DataLoader`."""

from pathlib import Path
from typing import NotRequired, TypedDict

import torch
from torch import Tensor
from torch.utils.data import Dataset

from burstsr_cli.engine.errors import UsageError
from burstsr_cli.engine.formats.datasets.burst_sets import require_bursts
from burstsr_cli.engine.runtime.arguments import checked
from burstsr_cli.engine.storage.settings import find_dataset


class BurstItem(TypedDict):
    name: str
    burst: Tensor  # float32 (N, 4, h, w): linear R, G, G, B, with black at 0 and white at about 1
    truth: NotRequired[Tensor]  # float32 (3, 8h, 8w), linear camera RGB; test sets have none


class BurstDataset(Dataset[BurstItem]):
    """A challenge set, BurstSR or RealBSR-RAW, from a folder or a name in the config.

    `split` chooses under a root that has several. `frames` keeps only the first so many of each burst.
    `bursts[i].colours()` gives an item's white balance and colour matrix.
    """

    @checked
    def __init__(self, root: str | Path, split: str = "val", frames: int | None = None):
        if frames is not None and frames < 1:
            raise UsageError("frames must be 1 or more")
        self.bursts = require_bursts(find_dataset(root), split)
        self.frames = frames

    def __len__(self) -> int:
        return len(self.bursts)

    def __getitem__(self, index: int) -> BurstItem:
        burst = self.bursts[index]
        item = BurstItem(name=burst.name, burst=torch.from_numpy(burst.read(self.frames)).contiguous())
        if burst.truth:
            item["truth"] = torch.from_numpy(burst.read_truth()).contiguous()
        return item
