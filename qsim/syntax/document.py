"""A config as plain values that remember their place, so that an error can name its line."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from qsim.errors import InputError, unknown
from qsim.syntax.sections import explain
from qsim.syntax.yaml_reader import Keys, LocatedError, at_line, parse_yaml

MOST_BYTES = 250_000

Schema = TypeVar("Schema", bound=BaseModel)


@dataclass(frozen=True, eq=False)
class Document:
    """The values of a YAML file or of a part of one. A mapping from Python is a document without lines."""

    data: Any
    path: Path | None = None
    text: str | None = None
    lines: Mapping[Keys, int] = field(default_factory=dict)
    prefix: Keys = ()  # where this part lies in the file
    chosen: Mapping[Keys, int] = field(default_factory=dict)  # lists that one of their items has replaced

    @property
    def folder(self) -> Path:
        """What relative paths start from."""
        return (self.path.parent if self.path else Path()).absolute()

    def part(self, *keys: str | int) -> "Document":
        data = self.data
        for key in keys:
            data = data[key]
        return replace(self, data=data, prefix=self._in_file(keys), chosen={})

    def _in_file(self, keys: Keys) -> Keys:
        for start, index in self.chosen.items():
            if keys[: len(start)] == start:
                return (*self.prefix, *start, index, *keys[len(start) :])
        return (*self.prefix, *keys)

    def error(self, keys: Keys, cause: str) -> LocatedError:
        """An error at the line of `keys`, or of the nearest value that holds them."""
        keys = self._in_file(keys)
        if not self.lines:
            place = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys)
            return LocatedError(f"{self.path or 'config'}{place}: {cause}")
        while keys not in self.lines:
            keys = keys[:-1]
        return at_line(self.path, self.lines[keys], cause)

    @contextmanager
    def at(self, *keys: str | int) -> Iterator[None]:
        """Give this place to any InputError that has none yet."""
        try:
            yield
        except LocatedError:
            raise
        except InputError as error:
            raise self.error(keys, str(error)) from None

    def validate(self, schema: type[Schema]) -> Schema:
        """The values as an instance of a pydantic model."""
        try:
            return schema.model_validate(self.data)
        except ValidationError as error:
            # A misspelt key is also a missing one, and the misspelling is the news.
            fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
            raise self.error(fault["loc"], explain(schema, fault)) from None


def read_document(path: str | Path, text: str | None = None) -> Document:
    """Read a YAML file of keys and values. `text` stands in for the file's content."""
    path = Path(path).expanduser()
    text = _read_text(path) if text is None else text
    data, lines = parse_yaml(text, path)
    if not isinstance(data, dict):
        found = "is empty" if data is None else "holds no keys"
        raise InputError(f"{path} {found}; a config has lines such as 'key: value'")
    return Document(data, path, text, lines)


def beside(folder: Path, text: str) -> Path:
    """A path as a config gives it, with either kind of slash."""
    return folder / Path(text.replace("\\", "/")).expanduser()


def _read_text(path: Path) -> str:
    if not path.is_file():
        siblings = [file.name for file in path.parent.glob("*.y*ml")]
        hint = f" ({unknown('config', path.name, siblings)})" if siblings else ""
        raise InputError(
            f"{path} is a folder, not a file" if path.is_dir() else f"{path}: no such file{hint}"
        )
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"{path} is larger than the limit of {MOST_BYTES // 1000} kB for a config")
    content = path.read_bytes()
    try:
        return content.decode(yaml.reader.Reader(content).encoding or "utf-8")
    except yaml.reader.ReaderError as error:
        line = content[: error.position].count(b"\n") + 1
        raise at_line(path, line, f"this is not UTF-8 text ({error.reason}); save it as UTF-8") from None
