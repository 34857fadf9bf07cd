"""The functions and parameters that a study or a scenario names."""

import functools
import keyword
import re
import unicodedata

from qsim.errors import InputError
from qsim.simulate.scope import Definition
from qsim.syntax.document import Document
from qsim.syntax.expression import parse_expression

_SIGNATURE = re.compile(r"\s*(\w+)\s*(?:\((.*)\))?\s*")


def check_name(name: str) -> str:
    if not name.isidentifier() or keyword.iskeyword(name):
        reason = "is a reserved word" if name.isidentifier() else "is not a name of letters, digits and _"
        raise InputError(f"'{name}' {reason}, so no expression could use it")
    if (plain := unicodedata.normalize("NFKC", name)) != name:  # as Python's parser will read it
        raise InputError(f"'{name}' holds a variant of a letter; write it as '{plain}'")
    return name


def signature(text: str) -> tuple[str, tuple[str, ...]]:
    """The name and the arguments in `f(x, z)`."""
    found = _SIGNATURE.fullmatch(text)
    if not found:
        raise InputError(f"'{text}' is no function; write it like f(x) or, without arguments, f")
    arguments = tuple(check_name(part.strip()) for part in found[2].split(",")) if found[2] else ()
    if len(set(arguments)) < len(arguments):
        raise InputError(f"'{text}' names an argument twice")
    return check_name(found[1]), arguments


def read_definitions(section: Document, key: str) -> dict[str, Definition]:
    """The functions or the parameters of a study or a scenario."""
    definitions = {}
    for text, body in (section.data.get(key) or {}).items():
        place = functools.partial(section.at, key, text)
        with place():
            name, arguments = signature(text)
            if name in definitions:
                raise InputError(f"'{name}' is defined twice")
            if not isinstance(body, str | int | float):
                raise InputError(f"{name}: expected a number or an expression; found {body!r:.60}")
            definitions[name] = Definition(arguments, parse_expression(body), place)
    return definitions
