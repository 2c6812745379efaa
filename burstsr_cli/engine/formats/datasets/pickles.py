"""The data sets' `meta_info.pkl`, read without running anything and without torch or the old exifread.

Every class or function that a file may name becomes an inert record of how it was called. Numbers are
decoded from those records on request, with their sizes checked.
"""

import io
import math
import pickle
import pickletools
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, Self

import numpy as np

from burstsr_cli.engine.errors import FileError

MAX_PICKLE_BYTES = 4 << 20
ALLOWED = {
    "_codecs": {"encode"},
    "collections": {"OrderedDict"},
    "exifread.classes": {"IfdTag"},
    "exifread.core.ifd_tag": {"IfdTag"},
    "exifread.tags.fields": {"FieldType"},
    "exifread.utils": {"Ratio"},
    "numpy": {"dtype", "ndarray"},
    "numpy.core.multiarray": {"_reconstruct", "scalar"},
    "numpy.core.numeric": {"_frombuffer"},
    "torch._utils": {"_rebuild_tensor_v2"},
    "torch.storage": {"_load_from_bytes"},
}


class Record:
    args: tuple[Any, ...]
    state: Any = None

    def __new__(cls, *args: Any) -> Self:
        record = super().__new__(cls)
        record.args = args
        return record

    def __setstate__(self, state: Any) -> None:
        self.state = state


class Unpickler(pickle._Unpickler):
    """The Python one: the C one allocates whatever size a damaged file claims, as does `BYTEARRAY8`."""

    dispatch = pickle._Unpickler.dispatch.copy()
    dispatch[pickle.BYTEARRAY8[0]] = dispatch[pickle.BINBYTES8[0]]

    def find_class(self, module: str, name: str) -> type:
        if name not in ALLOWED.get(module.replace("numpy._core", "numpy.core"), ()):
            raise PermissionError(f"{module}.{name}"[:80])
        return dict if name == "OrderedDict" else type(name, (Record,), {})


def to_bytes(content: Any) -> bytes:
    return content.args[0].encode("latin-1") if isinstance(content, Record) else content  # protocol 2: text


def from_buffer(content: Any, dtype: Record) -> np.ndarray:
    return np.frombuffer(to_bytes(content), dtype.state[1] + dtype.args[0])


def from_storage(
    storage: Record, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]
) -> np.ndarray:
    """A torch storage is five pickles, which are stepped over, then a count and the values."""
    stream = io.BytesIO(to_bytes(storage.args[0]))
    words = {word for _ in range(5) for _, word, _ in pickletools.genops(stream)}
    (size,) = (size for kind, size in (("Float", 4), ("Double", 8)) if f"torch {kind}Storage" in words)
    return np.ndarray(shape, f"<f{size}", stream.read()[8:], offset * size, [size * step for step in strides])


def decode(value: Any) -> Any:
    """The number, array or list that a record stands for. An EXIF tag gives its first value."""
    match type(value).__name__:
        case "IfdTag":
            return decode(value.state["values"][0])
        case "Ratio" if value.state:
            return value.state["num"] / value.state["den"]
        case "Ratio":
            return float(Fraction(*value.args))
        case "scalar":
            return from_buffer(value.args[1], value.args[0])[0]
        case "_reconstruct":
            _, shape, dtype, by_columns, content = value.state
            return from_buffer(content, dtype).reshape(shape, order="F" if by_columns else "C")
        case "_frombuffer":
            return from_buffer(*value.args[:2]).reshape(value.args[2], order=value.args[3])
        case "_rebuild_tensor_v2":
            return from_storage(*value.args[:4])
    return value


def to_array(value: Any, shape: tuple[int, ...]) -> np.ndarray:
    value = decode(value)
    if shape and len(value) == shape[0]:
        return np.array([to_array(part, shape[1:]) for part in value])
    if shape or not math.isfinite(value):
        raise ValueError("another shape, or not finite")
    return np.array(float(value))


@dataclass(frozen=True)
class Metadata:
    path: Path
    fields: dict[str, Any]

    def numbers(self, key: str, *shapes: tuple[int, ...]) -> np.ndarray:
        """A field, or a tag under `exif_data`, as finite floats in one of `shapes` (default: one number)."""
        for shape in shapes or [()]:
            try:
                return to_array((self.fields if key in self.fields else self.fields["exif_data"])[key], shape)
            except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError):
                continue
        raise FileError(self.path, f"'{key}' is missing or not valid")


def read_pickle(path: Path) -> Any:
    with path.open("rb") as file:
        content = file.read(MAX_PICKLE_BYTES + 1)
    if len(content) > MAX_PICKLE_BYTES:
        raise FileError(path, f"larger than the limit of {MAX_PICKLE_BYTES >> 20} MB")
    try:
        return Unpickler(io.BytesIO(content)).load()
    except PermissionError as error:
        raise FileError(path, f"refused: it names {error}, which is not on the allow-list") from error
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise FileError(path, "not a pickle, or a damaged or cut one") from error


def read_metadata(path: Path) -> Metadata:
    """A pickled dictionary, or the same in JSON."""
    if path.suffix.lower() == ".json":
        from burstsr_cli.engine.storage.documents import read_json  # pydantic is slow to import

        fields = read_json(path)
    else:
        fields = read_pickle(path)
    if not isinstance(fields, dict):
        raise FileError(path, "should hold a dictionary of metadata")
    return Metadata(path, fields)
