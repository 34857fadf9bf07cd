"""On a real Slurm: `make test-slurm`."""

import os
import re
import subprocess

import pytest

import qsim

pytestmark = [
    pytest.mark.slurm,
    pytest.mark.skipif("QSIM_TEST_CLUSTER" not in os.environ, reason="needs tests/slurm/with-slurm.sh"),
]

GATED = """
import os, pathlib, time
import numpy as np

def fit(x, y, tau, *, seed):
    gate = pathlib.Path(__file__).with_name("hold-" + os.environ.get("SLURM_ARRAY_TASK_ID", ""))
    while tau == 0.9 and gate.exists():
        gate.write_text("waiting")
        time.sleep(0.5)
    return lambda new: np.quantile(y, tau) + np.random.default_rng(seed).normal()
"""


def is_idle():
    return not subprocess.check_output(["squeue", "--noheader"]).strip()


def command(lab, *words):
    process = lab.start(*words)
    output, errors = process.communicate()
    assert process.returncode == 0, errors
    return output


@pytest.mark.parametrize("name", ["a b'c\"d $(touch hacked) `touch hacked` #e %j", "back\\slash 5%"])
def test_an_array_gives_the_rows_of_a_local_run_from_any_path(lab, name):
    lab.write({"n": [20, 30]}, name=name.replace("\\", ""), replications=5)
    out = lab.folder / name
    command(lab, "slurm", lab.config, "--out", out, "--tasks", 5, "--submit")
    lab.wait_for(is_idle)
    lab.run()
    lab.assert_same_rows(lab.out, out)
    assert "30 done, 0 failed, 0 pending" in (out / "slurm/001/logs/collect.log").read_text()
    assert not list(lab.folder.rglob("hacked")) and not list((out / "journals").iterdir())


def test_it_still_does_after_a_cancelled_task_and_a_time_limit(lab):
    (lab.folder / "gated.py").write_text(GATED)
    lab.write(methods=[{"name": "gated.py:fit"}], replications=10)
    gates = [lab.folder / "hold-2", lab.folder / "hold-4"]
    for gate in gates:
        gate.touch()
    out = lab.folder / "cluster"
    submission = ("slurm", lab.config, "--out", out, "--tasks", 5, "--time", 2, "--submit")
    array = re.search(r"Submitted array (\d+)", command(lab, *submission))[1]
    lab.wait_for(lambda: all(gate.read_text() for gate in gates))
    assert re.search(rf"Slurm array {array}: .*\d running", command(lab, "status", out))
    assert command(lab, *submission).startswith("Nothing to submit")
    subprocess.run(["scancel", f"{array}_2"], check=True)
    lab.wait_for(is_idle, seconds=300)

    logs = out / "slurm/001/logs"
    assert "SIGTERM" in (logs / "task-2.log").read_text()
    assert "stopped at the time-limit warning" in (logs / "task-4.log").read_text()
    assert qsim.read(out).counts() == (30, 22, 0, 0, 0, 8)
    for gate in gates:
        gate.unlink()
    assert command(lab, *submission).startswith("8 fits in 4 tasks")
    lab.wait_for(is_idle)
    lab.run()
    lab.assert_same_rows(lab.out, out)
