"""Model formulas, such as `y ~ s(x1..x4) + mrf(region)`. They are parsed, never evaluated."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeVar

from qsim.errors import InputError, unknown

MOST_EFFECTS = 5_000
KNOT_LIMITS = (4, 200)

_NAME = r"`[^`]+`|[\w.]+"
_TOKEN = re.compile(rf"{_NAME}|\S")
_RANGE = re.compile(r"(.*?)(\d{1,9})\.\.\1(\d{1,9})")
_HINTS = {
    "*": "write x + z + x:z for an interaction",
    "-": "put a name with spaces or signs in backticks; the intercept cannot be removed",
}

Item = TypeVar("Item")


class Kind(NamedTuple):
    role: Literal["line", "curve", "groups"]  # how its columns are read, its truth is judged and it is drawn
    keywords: tuple[str, ...] = ()


KINDS = {
    "lin": Kind("line"),
    "sm": Kind("curve", ("knots",)),
    "s": Kind("curve", ("knots",)),
    "mrf": Kind("groups"),
    "re": Kind("groups", ("by",)),
    "te": Kind("curve", ("knots",)),
}


@dataclass(frozen=True)
class Effect:
    """One effect that a method can select."""

    kind: str  # lin, sm, mrf, re or te
    columns: tuple[str, ...]
    by: str | None = None
    knots: int | None = None

    @property
    def role(self) -> str:
        return KINDS[self.kind].role

    @property
    def name(self) -> str:
        inside = (":" if self.kind == "lin" else ", ").join(self.columns)
        return f"{self.kind}({inside}, by={self.by})" if self.by else f"{self.kind}({inside})"

    @property
    def uses(self) -> tuple[str, ...]:
        return (*self.columns, self.by) if self.by else self.columns


@dataclass(frozen=True)
class Formula:
    responses: tuple[str, ...]
    effects: tuple[Effect, ...]
    text: str

    @property
    def columns(self) -> tuple[str, ...]:
        """The covariates in use, each once."""
        return tuple(dict.fromkeys(column for effect in self.effects for column in effect.uses))

    @property
    def number_columns(self) -> set[str]:
        """The covariates that must be numbers: those of curves, surfaces and random slopes."""
        curved = (effect for effect in self.effects if effect.role == "curve")
        slopes = {effect.by for effect in self.effects if effect.by}
        return slopes.union(*(effect.columns for effect in curved))

    @property
    def group_columns(self) -> set[str]:
        """The covariates that serve as labels alone, whatever they hold."""
        linear = (effect.columns for effect in self.effects if effect.role == "line")
        grouping = {effect.columns[0] for effect in self.effects if effect.role == "groups"}
        return grouping.difference(self.number_columns, *linear)

    @property
    def spelling(self) -> str:
        """The same for all ways to write one formula."""
        effects = (f"{each.name}[{each.knots}]" if each.knots else each.name for each in self.effects)
        return f"{' + '.join(self.responses)} ~ {' + '.join(effects) or 1}"


def expand_range(name: str) -> list[str]:
    """`x1..x3` becomes x1, x2, x3, and `x01..x03` keeps its zeros. Any other name stands for itself."""
    if ".." not in name:
        return [name]
    found = _RANGE.fullmatch(name)
    if not found or int(found[2]) > int(found[3]):
        raise InputError(f"'{name}' is not a range; write it like x1..x16")
    stem, first, last = found.groups()
    if int(last) - int(first) >= MOST_EFFECTS:
        raise InputError(f"the range '{name}' is longer than the limit of {MOST_EFFECTS:,}")
    return [f"{stem}{number:0{len(first)}d}" for number in range(int(first), int(last) + 1)]


def parse_formula(text: str) -> Formula:
    """Parse `responses ~ terms`. An effect that is named twice counts once."""
    parser = _Parser(text)
    responses = [name for names in parser.separated("+", parser.names) for name in names]
    parser.expect("~")
    formula = Formula(tuple(dict.fromkeys(responses)), parser.effects(), text)
    for response in formula.responses:
        if response in formula.columns:
            raise InputError(f"formula: '{response}' is both a response and a covariate")
    return formula


def parse_effects(text: str) -> tuple[Effect, ...]:
    """Parse the right-hand side of a formula alone."""
    return _Parser(text).effects()


class _Parser:
    def __init__(self, text: str) -> None:
        self.tokens = [(found[0], found.start()) for found in _TOKEN.finditer(text)] + [("", len(text))]
        self.position = 0

    def peek(self, ahead: int = 0) -> str:
        return self.tokens[min(self.position + ahead, len(self.tokens) - 1)][0]

    def error(self, cause: str) -> InputError:
        return InputError(f"formula, character {self.tokens[self.position][1] + 1}: {cause}")

    def unexpected(self, wanted: str) -> InputError:
        token = self.peek()
        found = f"'{token}'" if token else "the end"
        hint = _HINTS["-"] if re.fullmatch(_NAME, token) else _HINTS.get(token)
        return self.error(f"expected {wanted}, found {found}" + (f" ({hint})" if hint else ""))

    def accept(self, token: str) -> bool:
        found = self.peek() == token
        self.position += found
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.unexpected(f"'{token}'")

    def separated(self, separator: str, item: Callable[[], Item]) -> list[Item]:
        items = [item()]
        while self.accept(separator):
            items.append(item())
        return items

    def names(self) -> list[str]:
        token = self.peek()
        if not re.fullmatch(_NAME, token):
            raise self.unexpected("a column name")
        self.position += 1
        return [token[1:-1]] if token.startswith("`") else expand_range(token)

    def one_name(self) -> str:
        names = self.names()
        if len(names) > 1:
            raise self.error("a range cannot stand here")
        return names[0]

    def effects(self) -> tuple[Effect, ...]:
        found: dict[tuple[object, ...], Effect] = {}
        while True:
            for effect in self.term():
                found.setdefault((effect.kind, frozenset(effect.columns), effect.by), effect)
            if len(found) > MOST_EFFECTS:
                raise self.error(f"more effects than the limit of {MOST_EFFECTS:,}")
            if not self.accept("+"):
                break
        if self.peek():
            raise self.unexpected("'+'")
        return tuple(found.values())

    def term(self) -> list[Effect]:
        if self.accept("1"):
            return []
        kind = self.peek()
        if self.peek(1) != "(":
            return self.linear()
        if kind not in KINDS:
            raise self.error(unknown("term", kind, KINDS))
        self.position += 2
        effects = self.linear() if kind == "lin" else self.surface() if kind == "te" else self.single(kind)
        self.expect(")")
        return effects

    def linear(self) -> list[Effect]:
        if self.peek(1) != ":":
            return [Effect("lin", (name,)) for name in self.names()]
        return [Effect("lin", self.distinct(self.separated(":", self.one_name)))]

    def surface(self) -> list[Effect]:
        first = self.one_name()
        self.expect(",")
        both = self.distinct([first, self.one_name()])
        linear = [Effect("lin", columns) for columns in (both[:1], both[1:], both)]
        return [*linear, Effect("te", both, *self.keywords("te"))]

    def single(self, kind: str) -> list[Effect]:
        names = self.names()
        by, knots = self.keywords(kind)
        if kind != "s":
            return [Effect(kind, (name,), by, knots) for name in names]
        return [part for name in names for part in (Effect("lin", (name,)), Effect("sm", (name,), by, knots))]

    def distinct(self, names: list[str]) -> tuple[str, ...]:
        if len(set(names)) < len(names):
            raise self.error("a product or surface needs different columns; use s() for a curve")
        return tuple(names)

    def keywords(self, kind: str) -> tuple[str | None, int | None]:
        values = {}
        while self.accept(","):
            keyword = self.one_name()
            if keyword not in KINDS[kind].keywords:
                raise self.error(unknown(f"argument of {kind}()", keyword, KINDS[kind].keywords))
            self.expect("=")
            values[keyword] = self.one_name()
        return values.get("by"), self.knots(values["knots"]) if "knots" in values else None

    def knots(self, text: str) -> int:
        fewest, most = KNOT_LIMITS
        if not (re.fullmatch(r"[0-9]{1,3}", text) and fewest <= int(text) <= most):
            raise self.error(f"knots must be a whole number from {fewest} to {most}, not '{text}'")
        return int(text)
