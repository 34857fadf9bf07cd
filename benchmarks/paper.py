"""The CPU time of the published study, on one core and beside BayesX.

    BAYESX=/path/to/BayesX python benchmarks/paper.py [REPLICATIONS]

The time is that of `qsim run` on the three configs with all its processes, start-up included. The reference
core is one where BayesX takes 1,170 microseconds per iteration at n = 1000.
"""

import sys
import tempfile
from functools import partial

from measuring import run_qsim
from sampler import DATA, seconds_per_iteration
from sampler_peer import BAYESX, NO_BAYESX, run_bayesx

from qsim.paper.findings import STUDIES
from qsim.study import configs_folder

PUBLISHED_REPLICATIONS, REFERENCE_SECONDS = 100, 1170e-6


def study_seconds(study: str, replications: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--out", folder, "--jobs", "1", "--replications", replications]
        return run_qsim("run", configs_folder() / f"{study}.yaml", *flags).cpu


def main(replications: str = "1") -> None:
    seconds = {study: study_seconds(study, replications) / int(replications) for study in STUDIES}
    print("seconds per replication: " + ", ".join(f"{name} {value:.1f}" for name, value in seconds.items()))
    hours = sum(seconds.values()) * PUBLISHED_REPLICATIONS / 3600
    print(f"projected to {PUBLISHED_REPLICATIONS} replications: {hours:.2f} CPU-hours")
    if not BAYESX:
        print(NO_BAYESX)
        return
    step = seconds_per_iteration(partial(run_bayesx, DATA / "nbpss-1000"))
    print(f"BayesX takes {1e6 * step:,.0f} us per iteration here")
    print(f"scaled to the reference core: {hours * REFERENCE_SECONDS / step:.2f} CPU-hours")


if __name__ == "__main__":
    main(*sys.argv[1:])
