"""Opening users' files, with errors that name them."""

import unicodedata
from pathlib import Path

from qsim.errors import InputError, unknown


def existing_file(path: str | Path) -> Path:
    """The path of a file that exists, or an error that offers its nearest sibling."""
    path = Path(path).expanduser()
    if path.is_dir():
        raise InputError(f"{path} is a folder, not a file")
    if not path.exists():
        siblings = [file.name for file in path.parent.glob(f"*{path.suffix}")] if path.suffix else []
        hint = f" ({unknown('file', path.name, siblings)})" if siblings else ""
        raise InputError(f"{path}: no such file{hint}")
    return path


def read_text(path: Path, encoding: str | None = None, remedy: str = "save it as UTF-8") -> str:
    """The text of a file, with any line ends turned into newlines."""
    try:
        text = path.read_text(encoding=encoding or "utf-8-sig")
    except LookupError:
        raise InputError(f"unknown encoding '{encoding}'; try utf-8, cp1252 or utf-16") from None
    except UnicodeError as error:
        raise InputError(f"{path} is not {encoding or 'UTF-8'} text ({error}); {remedy}") from None
    if "\0" in text:
        raise InputError(f"{path} is not {encoding or 'UTF-8'} text (it holds zero bytes); {remedy}")
    return text


def numbered_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, each with its number from 1."""
    stripped = (line.strip() for line in read_text(path).split("\n"))
    return [(number, line) for number, line in enumerate(stripped, start=1) if line]


def fold(name: object) -> str:
    """A name without what people vary by accident: letter case, spacing and the coding of accents."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split())
