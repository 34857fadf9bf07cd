"""Time every method and command on fresh inputs, on one core, and rank the gaps to peers and to limits.

    python benchmarks/suite.py [--list] [--seed N] [PATTERN ...]

With patterns, only the cases whose names match one run: `linear/`, `rows=100$`, `command/fit`, `read/`.
A peer runs if it is installed: BayesX from BAYESX, and Rscript from PATH or RSCRIPT with the packages
jsonlite, mboost, gamboostLSS and quantreg.
"""

import argparse
import os
import random
import tempfile
from pathlib import Path

import suite_commands
import suite_methods
from measuring import total_seconds
from suite_cases import ARITHMETIC, IMPORTS, PEER, Gap, Session

PARTS = (suite_methods, suite_commands)
RANKINGS = {
    PEER: "The peer's time over qsim's, the smallest lead first",
    ARITHMETIC: "An iteration's time over its arithmetic limit",
    IMPORTS: "A command's CPU time over that of importing qsim's libraries",
}
MOST_RANKED = 25


def rank(gaps: list[Gap]) -> None:
    for kind, title in RANKINGS.items():
        ranked = sorted((gap for gap in gaps if gap.kind == kind), key=lambda gap: gap.bound / gap.seconds)
        if ranked:
            print(f"\n{title}")
        for gap in ranked[:MOST_RANKED]:
            ratio = gap.bound / gap.seconds if kind == PEER else gap.seconds / gap.bound
            print(f"{ratio:12,.2f}  {gap.case}  {gap.note}".rstrip())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="PATTERN")
    parser.add_argument("--list", action="store_true", help="name the cases, and run none")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="by default a new one")
    arguments = parser.parse_args()
    os.environ.update(dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1"))

    with tempfile.TemporaryDirectory() as folder:
        session = Session(Path(folder), arguments.seed, tuple(arguments.words))
        names = [name for part in PARTS for name in part.names() if session.wants(name)]
        if not names:
            parser.error("no case has such a name; see --list")
        if arguments.list:
            print("\n".join(names))
            return
        print(f"seed {session.seed}", flush=True)
        rank([gap for part in PARTS for gap in part.run(session)])
    print(f"\n{len(names)} cases took {total_seconds() / 60:.1f} CPU-minutes")


if __name__ == "__main__":
    main()
