"""What a map gains and loses from being drawn region by region in most sweeps, against always jointly.

python benchmarks/sampler_map.py
"""

import dataclasses
import time

import numpy as np
from sampler_scaling import NBPSS, simulated
from scipy.sparse.linalg import eigsh
from threadpoolctl import threadpool_limits

from qsim.fitters.mcmc.chains import Chains
from qsim.fitters.mcmc.fitter import prepare
from qsim.fitters.mcmc.layout import Layout
from qsim.numerics.convergence import convergence
from qsim.numerics.lane_arrays import numbers_of, records_of
from qsim.records.fit import Setting

WARMUP, ITERATIONS, THIN = 500, 3_000, 3


def always_jointly(layout: Layout) -> Layout:
    blocks = [
        block._replace(general=block.general._replace(neighbours=numbers_of([])))
        for block in layout.blocks.owns
    ]
    return dataclasses.replace(layout, blocks=records_of(blocks))


def compare(rows: int, regions: int) -> None:
    options = NBPSS.resolve({"chains": 8})
    target = prepare(simulated(rows, regions), options)
    design = target.layout.design
    penalty, own = design.terms[-1].penalty(), design.slices["mrf(region)"]
    broadest = eigsh(penalty, 4, sigma=-1e-3)[1][:, 1:]
    for name, layout in (("always jointly", always_jointly(target.layout)), ("as shipped", target.layout)):
        chains = Chains(
            layout, target.lanes(Setting(0.1, options)), target.spread(options), target.prior_unit
        )
        list(chains.run(WARMUP, WARMUP))
        start = time.process_time()
        pieces = list(chains.run(ITERATIONS, THIN))
        seconds = time.process_time() - start
        draws = (np.concatenate(pieces)[:, own] + chains.origin.values[own]).transpose(1, 2, 0)
        flat = draws.reshape(regions, -1)
        quantities = {"regions": flat[:: regions // 20], "broadest patterns": broadest.T @ flat}
        quantities["roughness"] = np.sum(flat * (penalty @ flat), axis=0)
        sizes = {
            key: np.median(convergence(values.reshape(-1, *draws.shape[1:]))[0])
            for key, values in quantities.items()
        }
        print(
            f"{rows:,} rows, {regions:,} regions, {name}: {1e6 * seconds / ITERATIONS:,.0f} us a sweep; "
            + ", ".join(f"ESS of {key} {size:,.0f}" for key, size in sizes.items())
        )


if __name__ == "__main__":
    with threadpool_limits(1):
        compare(1_000, 300)
        compare(3_000, 3_000)
