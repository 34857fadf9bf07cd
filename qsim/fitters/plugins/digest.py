"""A hash of the code that a plug-in can reach.

It ignores comments, layout and the file's unrelated functions, so adding a second method to a file
does not make the first one's results stale.
"""

import ast
from collections.abc import Iterator
from pathlib import Path

from qsim.records.seed import fingerprint

_IMPORTS = (ast.Import, ast.ImportFrom)


def code_digest(file: Path, function: str) -> str:
    """Hash `function`, what it uses of its file, and the neighbouring modules that these import."""
    statements = _reachable(ast.parse(file.read_bytes()).body, function)
    neighbours: dict[Path, str] = {}
    _read_neighbours(statements, file.parent, neighbours)
    return fingerprint([ast.unparse(statement) for statement in statements], sorted(neighbours.values()))[:12]


def _reachable(body: list[ast.stmt], function: str) -> list[ast.stmt]:
    """All statements but the definitions and imports whose names no kept statement uses."""
    statements = [single for statement in body for single in _one_name_each(statement)]
    used = {function}
    kept: list[ast.stmt] = []
    while True:
        wanted = [statement for statement in statements if _defined_name(statement) in (None, *used)]
        if len(wanted) == len(kept):
            return kept
        kept = wanted
        used |= {node.id for statement in kept for node in ast.walk(statement) if isinstance(node, ast.Name)}


def _one_name_each(statement: ast.stmt) -> list[ast.stmt]:
    if isinstance(statement, ast.Import):
        return [ast.Import([alias]) for alias in statement.names]
    if isinstance(statement, ast.ImportFrom):
        return [ast.ImportFrom(statement.module, [alias], statement.level) for alias in statement.names]
    is_docstring = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return [] if is_docstring else [statement]


def _defined_name(statement: ast.stmt) -> str | None:
    """The name of a statement that does nothing unless that name is used."""
    if isinstance(statement, ast.FunctionDef | ast.ClassDef) and not statement.decorator_list:
        return statement.name
    if isinstance(statement, _IMPORTS) and statement.names[0].name != "*":
        return statement.names[0].asname or statement.names[0].name.partition(".")[0]
    return None


def _read_neighbours(statements: list[ast.stmt], folder: Path, found: dict[Path, str]) -> None:
    for file in _imported_files(statements, folder):
        if file.is_file() and file not in found:
            tree = ast.parse(file.read_bytes())
            found[file] = ast.unparse(tree)
            for root in {folder, file.parent}:
                _read_neighbours(tree.body, root, found)


def _imported_files(statements: list[ast.stmt], folder: Path) -> Iterator[Path]:
    nodes = (node for statement in statements for node in ast.walk(statement) if isinstance(node, _IMPORTS))
    for node in nodes:
        parents = (node.module or "").split(".") if isinstance(node, ast.ImportFrom) else []
        for alias in node.names:
            stem = folder
            for part in filter(None, [*parents, *alias.name.split(".")]):
                stem /= part
                yield from (stem.with_suffix(".py"), stem / "__init__.py")
