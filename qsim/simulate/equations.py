"""Scenarios that a config spells out: laws for the covariates, and equations for the responses."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qsim.errors import InputError
from qsim.records.dataset import Covariates, Dataset, RegionMap
from qsim.records.seed import Seed
from qsim.records.truth import Grid, Target
from qsim.simulate.population import Population
from qsim.simulate.responses import Beta, LocationScale, Parts, Response
from qsim.simulate.source import Sizes, generated


@dataclass(frozen=True, eq=False)
class Equations:
    """A `Source` and its `QuantileSurface`."""

    population: Population
    responses: Mapping[str, Response]
    groups: Collection[str] = ()  # numeric columns whose grid keeps every value
    error_root: np.ndarray | None = None  # of the errors' correlation matrix

    @property
    def maps(self) -> Mapping[str, RegionMap]:
        return self.population.maps

    @cached_property
    def _grids(self) -> dict[str, tuple[Grid, np.ndarray]]:
        """Each covariate's grid, and the numbers that stand for it in expressions."""
        population = self.population
        columns = [
            name for name in population.variables if name in population.laws or name in population.derived
        ]
        return {name: population.grid(name, name in self.groups) for name in columns}

    @cached_property
    def grids(self) -> dict[str, Grid]:
        return {name: grid for name, (grid, _) in self._grids.items()}

    def draw(self, stream: Seed, replication: int, sizes: Sizes) -> tuple[Dataset, Dataset]:
        # Training rows come first, so that they do not depend on the number of test rows.
        generator = stream.child(replication, "rows").generator()
        return self._rows(generator, sizes.train), self._rows(generator, sizes.test)

    def _rows(self, generator: np.random.Generator, rows: int) -> Dataset:
        values = self.population.draw(generator, rows)
        parts = {name: response.parts(values) for name, response in self.responses.items()}
        with np.errstate(all="ignore"):
            responses = self._responses(parts, generator, rows)
        if not np.isfinite(responses).all():
            raise InputError("the scenario's equations give a response that is not finite in some rows")
        data = generated(self.population.columns(values), responses, self.responses, self.maps)
        data.covariates.derived[self] = parts  # from which `quantile` gives the truth of these rows
        return data

    def _responses(self, parts: Mapping[str, Parts], generator: np.random.Generator, rows: int) -> np.ndarray:
        drawn = np.empty((rows, len(parts)))
        if self.error_root is None:
            for column, (name, response) in enumerate(self.responses.items()):
                drawn[:, column] = response.draw(parts[name], generator, rows)
            return drawn
        scores = self.error_root @ generator.standard_normal((len(parts), rows))
        shared = generator.random(rows)
        for column, (name, response) in enumerate(self.responses.items()):
            assert isinstance(response, LocationScale)
            law = response.error
            errors = law.mixer(scores[column], shared) if law.mixer else law.from_scores(scores[column])
            drawn[:, column] = response.observe(parts[name], errors)
        return drawn

    def typical(self) -> Dataset:
        rows = max([64, *(len(grid.values) for grid in self.grids.values())])
        shuffle = Seed.of("typical").generator().permutation
        columns = {name: shuffle(np.resize(grid.values, rows)) for name, grid in self.grids.items()}
        return generated(columns, np.zeros((rows, len(self.responses))), self.responses, self.maps)

    def quantile(self, target: Target, covariates: Covariates) -> np.ndarray:
        """For rows that `draw` gave."""
        parts = covariates.derived[self][target.response]
        values = self.responses[target.response].quantile(parts, target.tau)
        return values if np.ndim(values) else np.full(covariates.rows, values)

    def average(self, target: Target, positions: Mapping[str, np.ndarray]) -> np.ndarray | None:
        fixed = {name: self._grids[name][1][at] for name, at in positions.items()}
        return self.responses[target.response].average(self.population, target.tau, target.parameter, fixed)

    def noise(self, response: str) -> float:
        return self.responses[response].noise(self.population)

    def parameters(self, response: str) -> tuple[str, ...]:
        """What has curves of its own, besides the quantiles."""
        return ("mean", "precision") if isinstance(self.responses[response], Beta) else ()
