"""Building a user's own burst network from what `--network` names: `module:factory(key=value, ...)`."""

import ast
import importlib
import importlib.util
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import torch
import xxhash
from torch import nn

from burstsr_cli.engine.errors import UsageError
from burstsr_cli.engine.storage.documents import Strict

FORM = "package.module:factory or file.py:factory, with any arguments as factory(width=64)"


class NetworkName(Strict):
    """A stored recipe holds this as a record. Only one from the command line is ever built."""

    module: str  # a dotted name, or a .py file
    factory: str
    arguments: str = ""  # Python literals, as between a call's brackets

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            # A file's name may have colons and brackets too, but the factory follows its `.py`.
            split = text.index(".py:") + len(".py") if ".py:" in text else text.index(":")
            call = ast.parse(text[split + 1 :].strip(), mode="eval").body
            given = [*call.args, *call.keywords] if isinstance(call, ast.Call) else []
            name = cls(
                module=text[:split].strip(),
                factory=ast.unparse(call.func if isinstance(call, ast.Call) else call),
                arguments=", ".join(map(ast.unparse, given)),
            )
            name.values()
        except (SyntaxError, TypeError, ValueError) as error:
            raise UsageError(f"--network takes {FORM}, in plain values; not '{text}'") from error
        return name

    def __str__(self) -> str:
        return f"{self.module}:{self.factory}" + (f"({self.arguments})" if self.arguments else "")

    def values(self) -> tuple[list[Any], dict[str, Any]]:
        call = ast.parse(f"call({self.arguments})", mode="eval").body
        assert isinstance(call, ast.Call)
        named = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
        return [ast.literal_eval(value) for value in call.args], named


@contextmanager
def running(name: NetworkName) -> Iterator[None]:
    """What the user's code prints stays out of our results, and what it raises becomes a message."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except Exception as error:
        raise UsageError(f"--network {name}: {type(error).__name__}: {error}") from error


def import_code(module: str) -> ModuleType:
    """A file can import its neighbours, as a script can. A module is also sought in the current folder."""
    if not module.endswith(".py"):
        if str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        return importlib.import_module(module)
    path = Path(module).expanduser().resolve(strict=True)
    sys.path.insert(0, str(path.parent))
    spec = importlib.util.spec_from_file_location(f"own_network_{path.stem}", path)
    assert spec and spec.loader
    code = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(code)
    return code


class Factory:
    """The user's code, imported. Each call builds the network anew."""

    def __init__(self, text: str):
        self.name = NetworkName.parse(text)
        with running(self.name):
            code = import_code(self.name.module)
            self.function: Any = reduce(getattr, self.name.factory.split("."), code)
        self.file = Path(code.__file__) if code.__file__ else None

    def __call__(self) -> nn.Module:
        in_order, named = self.name.values()
        with running(self.name):
            network = self.function(*in_order, **named)
        if not isinstance(network, nn.Module):
            raise UsageError(f"--network {self.name} gave a {type(network).__name__}, not a torch.nn.Module")
        return network

    def files(self) -> tuple[Path, ...]:
        """The code that a result may depend on, but for Python's own, installed libraries and burstsr.

        The named module's neighbours count even if they are not imported yet, as `forward` may do that.
        """
        if not self.file:
            return ()
        libraries = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]
        libraries += [Path(site.getusersitepackages()), Path(__file__).parents[3]]
        installed = tuple(f"{folder}{os.sep}" for folder in libraries)
        package, own = self.name.module.partition(".")[0], {self.file}
        for name, module in list(sys.modules.items()):
            file = isinstance(module, ModuleType) and name != "__main__" and vars(module).get("__file__")
            if not file or not (path := Path(file)).is_absolute():
                continue
            if name.partition(".")[0] == package or not str(path).startswith(installed):
                own.add(path)
        if self.file.parent not in libraries:
            own.update(self.file.parent.glob("*.py"))
        return tuple(sorted(own))


def state_digest(network: nn.Module) -> str:
    """Of its weights and plain attributes, which the factory may have read from any file."""
    hashed = xxhash.xxh3_128()
    for module in network.modules():
        plain = {k: v for k, v in vars(module).items() if isinstance(v, bool | int | float | str)}
        hashed.update(ascii(plain).encode())
    for tensor in (*network.parameters(), *network.buffers()):
        if not nn.parameter.is_lazy(tensor):
            hashed.update(
                tensor.detach().to_dense().cpu().flatten().contiguous().view(torch.uint8).numpy().data
            )
    return hashed.hexdigest()
