"""The weights in someone else's training checkpoint, without the objects that are saved beside them.

torch's restricted reader does the reading. Each class that it does not know gets a stand-in, so nothing that
a file names is imported or run. A file that needs a function to be called is refused.
"""

import io
import pickletools
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch import Tensor

from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.formats.weights import load_plain

MAX_BYTES = 8 << 30  # an optimiser's moments triple a checkpoint's size
OLD_FORMAT_PICKLES = 4  # before torch 1.6: three of header, then the content
# Where training code puts the weights, in the order in which they are taken.
WRAPPERS = ("state_dict", "model_state_dict", "model", "net", "network", "params_ema", "params", "module")


class Unread:
    """Stands for a number, an array or a path among a checkpoint's notes."""

    def __init__(self, *_: object): ...

    def __setstate__(self, _: object) -> None: ...


class NeverCalled(type):
    def __call__(cls, *_: object) -> NoReturn:
        raise TypeError("the file calls a function")


class AnyObject(metaclass=NeverCalled):
    """Stands for any other class. Its objects become dictionaries, which take any items and attributes."""

    def __new__(cls, *_: object) -> Any:
        return OrderedDict()


def stand_in(name: str) -> Callable[..., Any]:
    if name == "collections.defaultdict":
        return lambda *_: {}
    return Unread if name.startswith(("numpy.", "pathlib.")) else AnyObject


def named_classes(path: Path) -> list[str]:
    """What the file's pickle names, found by reading its instructions without following them."""
    if zipfile.is_zipfile(path):
        return torch.serialization.get_unsafe_globals_in_checkpoint(path)
    with io.BytesIO(path.read_bytes()) as file:
        steps = [step for _ in range(OLD_FORMAT_PICKLES) for step in pickletools.genops(file)]
    names = {str(argument).replace(" ", ".") for code, argument, _ in steps if code.name == "GLOBAL"}
    return [name.replace("__builtin__", "builtins") for name in names]


def load_with_stand_ins(path: Path) -> object:
    try:
        names = [] if path.suffix.lower() == ".safetensors" else named_classes(path)
        with torch.serialization.safe_globals([(stand_in(name), name) for name in names]):
            return load_plain(path)
    except Exception as error:  # a damaged pickle can raise anything
        raise FileError(
            path, "not a file of weights: it is damaged, or holds code, which is never run"
        ) from error


def weights_within(content: object) -> dict[str, Tensor]:
    """The named tensors under the usual wrappers, or at the top, or in the only entry that has any."""
    if not isinstance(content, dict):
        return {}
    for key in WRAPPERS:
        if found := weights_within(content.get(key)):
            return found
    if found := {str(key): value for key, value in content.items() if isinstance(value, Tensor)}:
        return found
    entries = [
        found
        for key, value in content.items()
        if "optim" not in str(key) and (found := weights_within(value))
    ]
    return entries[0] if len(entries) == 1 else {}


def read_checkpoint(path: Path) -> dict[str, Tensor]:
    """The network's tensors in a `.pth`, `.pt`, `.ckpt` or `.safetensors` file, on the CPU."""
    if path.stat().st_size > MAX_BYTES:
        raise FileError(path, f"larger than the limit of {MAX_BYTES >> 30} GB for a checkpoint")
    try:
        weights = weights_within(load_with_stand_ins(path))
    except RecursionError:  # a dictionary that holds itself
        weights = {}
    if not weights:
        raise FileError(path, "holds no one set of named weights; save the network's state_dict() by itself")
    return weights
