"""The simulated reference cases in tests/data, as problems for a fitter."""

import json
from pathlib import Path

import numpy as np

from qsim.fitters.contract import Problem
from qsim.readers import read_map
from qsim.records.dataset import Covariates, Dataset
from qsim.records.seed import Seed
from qsim.syntax.formula import parse_formula

DATA = Path(__file__).parent / "data"
FORMULA = "y ~ s(x1..x16) + mrf(region)"


def expected(case):
    return json.loads((DATA / case / "expected.json").read_text())


def problem_of(columns, formula, maps=None, seed=1):
    """A problem from a mapping of columns that holds `y`."""
    covariates = Covariates(
        {name: values for name, values in columns.items() if name != "y"}, len(columns["y"])
    )
    data = Dataset(covariates, columns["y"][:, None], ("y",), np.arange(covariates.rows), maps or {})
    return Problem(data, parse_formula(formula), Seed.of(seed))


def reference_problem(case, seed=1):
    table = np.genfromtxt(DATA / case / "data.csv", delimiter=",", names=True)
    columns = {name: np.ascontiguousarray(table[name]) for name in table.dtype.names}
    return problem_of(columns, FORMULA, {"region": read_map(DATA / case / "map.gra")}, seed)
