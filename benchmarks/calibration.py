"""The evidence for the calibrated default: run configs/calibration.yaml, and hold it against its targets.

    python benchmarks/calibration.py [FOLDER]

Raw runs go to FOLDER (results/calibration-runs) and resume; the tables go to results/calibration. Two small
studies on the same seeds are added: qgam on the scenarios without a map, if Rscript is on PATH, and the
default at larger n. A target is missed where a cell is more than two Monte Carlo errors beyond it.
"""

import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

import qsim

ROOT = Path(__file__).parents[1]
CONFIG = yaml.safe_load((ROOT / "configs" / "calibration.yaml").read_text())
SCENARIOS = {scenario["name"]: scenario for scenario in CONFIG["scenarios"]}
CELL = ["scenario", "n", "spatial", "tau"]
WITH_QGAM = ["t3", "skewed", "bimodal", "additive-scale", "correlated"]


def qgam_studies() -> list[dict]:
    """qgam takes 3 to 25 s a fit, so it gets few replications, and a model without the absent map."""
    command = shlex.join(["Rscript", str(ROOT / "examples" / "qgam.R")])
    method = {"name": "command", "label": "qgam", "run": command}
    homoscedastic = SCENARIOS["homoscedastic"] | {"n": 1000, "parameters": {"spatial": False}}
    return [
        CONFIG
        | {
            "name": f"qgam-{covariates}",
            "scenarios": scenarios,
            "replications": replications,
            "reference": "qgam",
        }
        | {"methods": [method | {"formula": f"y ~ s(x1..x{covariates})"}]}
        for covariates, scenarios, replications in (
            (8, [SCENARIOS[name] for name in WITH_QGAM], 3),
            (16, [homoscedastic], 1),
        )
    ]


def larger_study() -> dict:
    scenario = SCENARIOS["additive-scale"] | {"n": [200, 5000, 20_000]}
    changes = {"name": "sizes", "scenarios": [scenario], "replications": 10, "reference": "default"}
    return CONFIG | changes | {"methods": CONFIG["methods"][:1]}


def fits_of(config: dict, folder: Path) -> pd.DataFrame:
    results = qsim.run(config, folder / config["name"])
    keys = ["cell", "replication"]
    maps = results.table(
        "effects", [*keys, "selected", "informative"], where={"effect": "mrf(region)"}
    ).to_pandas()
    absent = maps[~maps.informative.astype(bool)]
    fits = results.fits.merge(absent[keys].assign(absent_map=absent.selected.astype(float)), how="left")
    if (fits.status != "ok").any():
        sys.exit(f"some fits failed; see `qsim status {folder / config['name']}`")
    return fits.assign(spatial=fits.get("spatial", False))


def means(fits: pd.DataFrame) -> pd.DataFrame:
    metrics = ["coverage", "effect_coverage", "accuracy", "absent_map", "mse"]
    groups = fits.groupby(CELL, observed=True, sort=False)[metrics]
    return groups.mean().join(groups.sem().add_suffix("_mcse")).assign(replications=groups.size())


def mse_ratio(fits: pd.DataFrame, other: pd.DataFrame, name: str) -> pd.DataFrame:
    """A ratio of means over shared replications, with the delta method's error."""
    paired = fits.merge(other, on=[*CELL, "replication"], suffixes=("", "_other"))

    def ratio(cell: pd.DataFrame) -> pd.Series:
        value = cell.mse.mean() / cell.mse_other.mean()
        return pd.Series(
            {name: value, f"{name}_mcse": (cell.mse - value * cell.mse_other).sem() / cell.mse_other.mean()}
        )

    return paired.groupby(CELL, observed=True, sort=False)[["mse", "mse_other"]].apply(ratio)


def targets(cell: pd.Series) -> dict[str, tuple[float, float]]:
    """The lowest and highest value that each figure may take."""
    if cell.scenario in ("rounded", "noise", "location-scale"):
        return {}
    if cell.n < 1000:
        return {"coverage": (0.88, 1), "mse_over_published": (0, 1.1)}
    return {
        "coverage": (0.92, 0.99),
        "accuracy": (0.95, 1),
        "absent_map": (0, 0.1),
        "mse_over_published": (0, 0.5 if cell.tau in (0.05, 0.95) else 1.1),
        "mse_over_qgam": (0, 1),
    }


def misses(cell: pd.Series) -> str:
    found = []
    for name, (lowest, highest) in targets(cell).items():
        value, slack = cell.get(name, np.nan), 2 * np.nan_to_num(cell.get(f"{name}_mcse", 0))
        if value + slack < lowest or value - slack > highest:
            found.append(f"{name} {value:.3f} ({slack / 2:.3f})")
    return "; ".join(found)


def main(folder: Path = ROOT / "results" / "calibration-runs") -> None:
    fits = fits_of(CONFIG, folder)
    default, published = (fits[fits.method == label] for label in ("default", "published"))
    table = means(default).join(means(published).add_prefix("published_"))
    table = table.join(mse_ratio(default, published, "mse_over_published"))
    if shutil.which("Rscript"):
        qgam = pd.concat([fits_of(study, folder) for study in qgam_studies()])
        table = table.join(means(qgam)[["coverage", "mse", "replications"]].add_prefix("qgam_"))
        table = table.join(mse_ratio(default, qgam, "mse_over_qgam"))
    else:
        print("Rscript was not found, so there is no comparison with qgam")
    table = table.reset_index()
    table["missed"] = table.apply(misses, axis=1)

    out = ROOT / "results" / "calibration"
    out.mkdir(parents=True, exist_ok=True)
    table.to_csv(out / "targets.csv", index=False, float_format="%.4g")
    means(fits_of(larger_study(), folder)).to_csv(out / "sizes.csv", float_format="%.4g")
    print(table.loc[table.missed != "", [*CELL, "missed"]].to_string(index=False))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
