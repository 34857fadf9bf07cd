"""Slurm's view of a folder's submissions."""

from pathlib import Path


def describe_queue(folder: Path) -> list[str]:
    return []
