"""The configs that come with qsim."""

from pathlib import Path


def configs_folder() -> Path:
    """Inside the package once installed, and beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
