"""Run BayesX on a reference case."""

import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

BAYESX = shutil.which(os.environ.get("BAYESX", ""))
NO_BAYESX = "BayesX was not found, so there is no comparison: set BAYESX to its program (CRAN's BayesXsrc)"

_TERM_OPTIONS = {
    "lin": "ssvs, gig",
    "sm": "pspline, centermethod=nullspace, prior=ssvs, ssvsupdate=gibbs",
    "mrf": "spatial, map=regions, prior=ssvs, ssvsupdate=gibbs",
}


class Run(NamedTuple):
    seconds: float  # of CPU
    fitted: pd.DataFrame  # each row's `estimate` and `sd`
    slopes: np.ndarray  # (slopes, chains, draws)


def run_bayesx(case: Path, seed: int, warmup: int, iterations: int, thin: int) -> Run:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        pd.read_csv(case / "data.csv").to_csv(folder / "data.raw", sep=" ", index=False)
        shutil.copy(case / "map.gra", folder)
        chain = f"iterations={warmup + iterations} burnin={warmup} step={thin} setseed={seed}"
        (folder / "job.prg").write_text(
            _program(folder, json.loads((case / "expected.json").read_text()), chain)
        )
        before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
        log = subprocess.run([BAYESX, "job.prg"], cwd=folder, capture_output=True, check=False).stdout
        seconds = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before
        result = next(folder.glob("*_predict.res"), None)
        if result is None:
            sys.exit(f"BayesX failed:\n{log[-1000:].decode(errors='replace')}")
        fitted = pd.read_csv(result, sep=r"\s+")
        slopes = np.loadtxt(next(folder.glob("*_LinearEffects_ssvs_sample.raw")), skiprows=1)[:, 1:]
    # It reports quantiles and no sd.
    sd = (fitted.pqu97p5_pred - fitted.pqu2p5_pred) / (2 * 1.96)
    return Run(seconds, pd.DataFrame({"estimate": fitted.pmean_pred, "sd": sd}), slopes.T[:, None])


def _program(folder: Path, case: dict, chain: str) -> str:
    terms = ["const"]
    for effect, prior in case["prior"].items():
        kind, _, column = effect.removesuffix(")").partition("(")
        terms.append(f"{column}({_TERM_OPTIONS[kind]}, v1=5, v2={prior['b_elicited']}, r={prior['r']})")
    lines = [
        "dataset rows",
        f"rows.infile using {folder}/data.raw",
        "map regions",
        f"regions.infile, graph using {folder}/map.gra",
        "regions.reorder",
        "mcmcreg fit",
        f"fit.outfile = {folder}/fit",
        f"fit.hregress y = {' + '.join(terms)}, family=quantreg "
        f"quantile={case['tau']} predict=full {chain} using rows",
        "fit.getsample",
    ]
    return "\n".join(lines) + "\n"
