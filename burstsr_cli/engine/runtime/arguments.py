"""Holding a public call to its signature, so that a wrong argument is a `UsageError` that names it."""

import functools
import inspect
import reprlib
import typing
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from numpy.typing import ArrayLike

from burstsr_cli.engine.errors import UsageError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def is_array_type(hint: object) -> bool:
    """Arrays are checked where their layout is read."""
    return hint is ArrayLike or any(isinstance(part, TypeVar) for part in (hint, *typing.get_args(hint)))


@functools.cache
def validators(function: Callable[..., Any]) -> dict[str, Any]:
    from pydantic import ConfigDict, TypeAdapter  # a tenth of a second, which importing should not cost

    config = ConfigDict(arbitrary_types_allowed=True, revalidate_instances="always")
    parameters = inspect.signature(function).parameters.items()
    hints = {name: each.annotation for name, each in parameters if each.annotation is not each.empty}
    hints = {name: hint for name, hint in hints.items() if not is_array_type(hint)}
    # In a tuple, since a dataclass by itself takes no config.
    return {name: TypeAdapter(tuple[hint], config=config) for name, hint in hints.items()}  # type: ignore[valid-type]


def validated(function: Callable[..., Any], name: str, value: object) -> object:
    """The value in its declared type: numpy's numbers become Python's."""
    if not (validator := validators(function).get(name)):
        return value
    if name == "device" and hasattr(value, "type"):  # a torch.device
        value = str(value)
    try:
        return validator.validate_python((value,))[0]
    except ValueError as error:
        first = error.errors()[0]  # type: ignore[attr-defined]
        raise UsageError(
            f"{name} cannot be {reprlib.repr(first['input'])}: {first['msg'].lower()}"
        ) from error


def checked(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise UsageError(f"{function.__qualname__}: {error}") from error
        for name, value in bound.arguments.items():
            bound.arguments[name] = validated(function, name, value)
        return function(*bound.args, **bound.kwargs)

    return call
