"""YAML text as plain values, with the line of each.

Scalars are typed as people expect rather than as YAML 1.1 does: `1e-3` is a number, while `no`,
`12:00:00`, `1:10` and `007` are text.
"""

import re
from typing import Any

import yaml

from qsim.errors import InputError

MOST_DEPTH = 20
MOST_VALUES = 100_000  # with aliases written out

Keys = tuple[str | int, ...]

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_DIGITS = r"[0-9]+(_[0-9]+)*"
_WHOLE = re.compile(r"[+-]?(0|[1-9](_?[0-9]){0,39})")
_DECIMAL = re.compile(rf"[+-]?({_DIGITS}\.[0-9]*|\.[0-9]+|{_DIGITS}(?=[eE]))([eE][+-]?[0-9]+)?")
_HINTS = {
    r"'\t'": "indent with spaces, not tabs",
    "mapping values are not allowed": "check the indentation, and quote text that holds ': '",
    "expected <block end>": "check the indentation and the quotes",
}


class LocatedError(InputError):
    """An error whose message already names its place."""


def at_line(source: object, line: int, cause: str) -> LocatedError:
    return LocatedError(f"{source}, line {line}: {cause}")


def parse_yaml(text: str, source: object) -> tuple[Any, dict[Keys, int]]:
    """The values, and the line at which each starts. Errors name `source`."""
    reader = _Reader(text, source)
    return reader.read(), reader.lines


def parse_value(text: str) -> Any:
    """Type a value from the command line as it would be typed in a file."""
    text = text.strip()
    return _Reader(text, f"'{text[:60]}'").read() if text.startswith(tuple("[{'\"")) else _scalar(text)


def _scalar(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _WHOLE.fullmatch(text):
        return int(text)
    return float(text) if _DECIMAL.fullmatch(text) and abs(float(text)) < float("inf") else text


class _Composer(yaml.BaseLoader):
    """Stops at deep nesting before Python's stack does, and at tags."""

    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()
        if self.depth > MOST_DEPTH:
            problem = f"values are nested deeper than the limit of {MOST_DEPTH}"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
        if getattr(event, "tag", None):
            problem = "tags are not supported; put text that starts with '!' in quotes"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
        self.depth += 1
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


class _Reader:
    def __init__(self, text: str, source: object) -> None:
        self.text, self.source = text, source
        self.lines: dict[Keys, int] = {(): 1}
        self.values = 0

    def error(self, node: yaml.Node, cause: str) -> LocatedError:
        return at_line(self.source, node.start_mark.line + 1, cause)

    def read(self) -> Any:
        try:
            root = yaml.compose(self.text, _Composer)
        except yaml.MarkedYAMLError as error:
            raise self.syntax_error(error) from None
        except yaml.YAMLError as error:
            raise InputError(f"{self.source}: {str(error).splitlines()[0]}") from None
        return None if root is None else self.value(root, ())

    def syntax_error(self, error: yaml.MarkedYAMLError) -> LocatedError:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = str(error.problem)
        if error.context_mark and error.context_mark.line + 1 != line:
            cause += f", {error.context} from line {error.context_mark.line + 1}"
        hints = "".join(f" ({hint})" for sign, hint in _HINTS.items() if sign in cause)
        return at_line(self.source, line, cause + hints)

    def value(self, node: yaml.Node, keys: Keys, bracketed: bool = False) -> Any:
        self.spend(node, len(keys))
        if isinstance(node, yaml.MappingNode):
            found = {}
            for name, (key, item) in self.entries(node, len(keys)).items():
                self.lines[(*keys, name)] = key.start_mark.line + 1
                found[name] = self.value(item, (*keys, name), bool(node.flow_style))
            return found
        if isinstance(node, yaml.SequenceNode):
            self.lines.update({(*keys, at): item.start_mark.line + 1 for at, item in enumerate(node.value)})
            return [
                self.value(item, (*keys, at), bool(node.flow_style)) for at, item in enumerate(node.value)
            ]
        assert isinstance(node, yaml.ScalarNode)
        if node.style:
            return node.value
        if bracketed and node.value.count("(") > node.value.count(")"):
            raise self.error(node, f"a comma cuts '{node.value}' short; inside [] or {{}} put it in quotes")
        return _scalar(node.value)

    def spend(self, node: yaml.Node, depth: int) -> None:
        self.values += 1
        if depth > MOST_DEPTH:
            raise self.error(node, f"aliases nest values deeper than the limit of {MOST_DEPTH}")
        if self.values > MOST_VALUES:
            raise self.error(node, f"with its aliases written out, the file exceeds {MOST_VALUES:,} values")

    def entries(self, node: yaml.Node, depth: int) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """The keys and values of a mapping by name, with those that `<<` merges in."""
        if not isinstance(node, yaml.MappingNode):
            raise self.error(node, "'<<' merges mappings, and this is none")
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, item in node.value:
            self.spend(key, depth)
            if not isinstance(key, yaml.ScalarNode):
                raise self.error(key, "a key must be plain text")
            if key.value in own:
                first = own[key.value][0].start_mark.line + 1
                raise self.error(key, f"the key '{key.value}' is repeated; it first appears on line {first}")
            own[key.value] = key, item
        if "<<" in own:
            _, merged = own.pop("<<")
            for other in merged.value if isinstance(merged, yaml.SequenceNode) else [merged]:
                self.spend(other, depth)
                own = self.entries(other, depth + 1) | own
        return own
