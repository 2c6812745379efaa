"""Text files: YAML and JSON, checked against typed models."""

import json
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from burstsr_cli.engine.errors import FileError

MAX_DOCUMENT_BYTES = 1 << 20

Model = TypeVar("Model", bound=BaseModel)


class Strict(BaseModel):
    """Settings in which a misspelt key is an error."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)


def read_text(path: Path, max_bytes: int = MAX_DOCUMENT_BYTES) -> str:
    with path.open("rb") as file:
        content = file.read(max_bytes + 1)
    if len(content) > max_bytes:
        raise FileError(path, f"larger than the limit of {max_bytes >> 20} MB")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise FileError(path, "not UTF-8 text; save it as UTF-8") from error


class PlainLoader(yaml.SafeLoader):
    """Refuses what would hide a mistake or blow up: a repeated key, and aliases."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise yaml.MarkedYAMLError(problem="aliases are not supported", problem_mark=self.get_mark())
        return super().compose_node(parent, index)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            raise yaml.MarkedYAMLError(problem="a key is given twice", problem_mark=node.start_mark)
        return mapping


def read_yaml(path: Path) -> dict[str, Any]:
    """A YAML mapping, without its keys that have no value. An empty file is an empty mapping."""
    try:
        document = yaml.load(read_text(path), PlainLoader) or {}
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise FileError(path, f"not valid YAML ({line}{error.problem})") from error
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise FileError(path, "not valid YAML, or nested too deeply") from error
    if not isinstance(document, dict):
        raise FileError(path, "should hold 'key: value' lines")
    return {key: value for key, value in document.items() if value is not None}


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise FileError(path, f"not valid JSON (line {error.lineno}: {error.msg})") from error
    except (ValueError, RecursionError) as error:
        raise FileError(path, "not valid JSON, or nested too deeply") from error


def validate(model: type[Model], document: object, origin: Path | str) -> Model:
    try:
        return model.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(str(part) for part in first["loc"] if part != "[key]")
        cause = f"unknown key '{key}'" if first["type"] == "extra_forbidden" else f"{key}: {first['msg']}"
        raise FileError(origin, cause.removeprefix(": ")) from error


def encode_yaml(document: object) -> bytes:
    return yaml.safe_dump(document, sort_keys=False, allow_unicode=True, encoding="utf-8")


def encode_json(document: object) -> bytes:
    return json.dumps(document, allow_nan=False).encode() + b"\n"
