"""Files that appear whole or not at all."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from qsim.errors import QsimError


class WriteError(QsimError):
    def __init__(self, file: Path, error: OSError) -> None:
        cause = os.strerror(error.errno) if error.errno else error
        super().__init__(
            f"cannot write {file}: {cause}. Earlier results are intact; fix this and run the command again"
        )


@contextmanager
def replacing(file: Path) -> Iterator[Path]:
    """Give a draft to write, which then takes the place of `file`. Its leading dot hides it from readers."""
    draft = file.with_name(f".{file.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        draft.touch()
        yield draft
        with draft.open("r+b") as written:
            os.fsync(written.fileno())
        draft.replace(file)
    except OSError as error:
        raise WriteError(file, error) from error
    finally:
        if draft.exists():
            draft.unlink()


def write_text(file: Path, text: str) -> None:
    with replacing(file) as draft:
        draft.write_text(text, encoding="utf-8")


def write_json(file: Path, value: Any) -> None:
    write_text(file, json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def read_json(file: Path) -> Any:
    try:
        return json.loads(file.read_bytes())
    except ValueError as error:
        raise QsimError(f"{file} is damaged: {error}") from None
