"""The configs that come with qsim."""

from pathlib import Path

from qsim.errors import InputError, unknown


def configs_folder() -> Path:
    """Inside the package once installed, and beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"


def templates() -> dict[str, Path]:
    return {path.stem: path for path in sorted(configs_folder().glob("*.yaml"))}


def describe(template: Path) -> str:
    """A template's first line, which is a comment."""
    return template.read_text(encoding="utf-8").partition("\n")[0].lstrip("# ")


def write_template(name: str, out: Path | None = None) -> Path:
    """Copy a shipped config, by default into the current folder. No file is ever overwritten."""
    known, name = templates(), name.removesuffix(".yaml")
    if name not in known:
        raise InputError(unknown("template", name, known))
    target = out or Path()
    target = target / known[name].name if target.is_dir() else target
    try:
        with target.open("xb") as file:
            file.write(known[name].read_bytes())
    except FileExistsError:
        raise InputError(f"{target} exists already; move it, or name another file with --out") from None
    return target
