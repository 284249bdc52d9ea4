"""Two CPU processes on loopback, started by accelerate, against one."""

import json
import os
import shlex
import socket
import subprocess
import sys

import pytest
from torch.testing import assert_close

import czsl_core
from czsl_core.models.card import training_command
from czsl_core.models.record import read_record
from czsl_core.training.run import Run

pytestmark = pytest.mark.slow

RUN_EACH = """
import json, sys
from czsl_core.cli import main

sys.exit(any(main(arguments) for arguments in json.loads(sys.argv[1])))
"""
# A batch of 59 leaves one photo for the last step, and so nothing for one of the processes.
JOBS = {
    "cams": {"words": "soft", "lora_rank": 2, "batch_size": 59, "accumulation": 2},
    "cds": {},
    "csp": {},
}


@pytest.fixture(scope="module")
def launched(tmp_path_factory, tiny_data, trained):
    """One launch, from a cold cache, of each single-process model's own command."""
    folder, commands = tmp_path_factory.mktemp("launched"), []
    for method, options in JOBS.items():
        _, *command = shlex.split(training_command(read_record(trained(method, **options))))
        command[2], command[4] = str(tiny_data), str(folder / method)
        commands.append(command)
    commands.append(
        ["evaluate", "--model", str(trained("cds")), "--data", str(tiny_data), "--json"]
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = (
        "-m accelerate.commands.launch --multi_gpu --num_processes 2 --main_process_ip 127.0.0.1 "
        f"--main_process_port {port} --no_python"
    )
    result = subprocess.run(
        [sys.executable, *launch.split(), sys.executable, "-c", RUN_EACH, json.dumps(commands)],
        env=os.environ | {"CZSL_DEVICE": "cpu", "CZSL_CACHE": str(folder / "cache")},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    return folder, result.stdout


@pytest.mark.parametrize("method", JOBS)
def test_training_agrees_with_one_process(launched, trained, tiny_data, method):
    folders = launched[0] / method, trained(method, **JOBS[method])
    two, one = ([epoch.loss for epoch in Run(folder).history()] for folder in folders)
    assert two == pytest.approx(one, rel=2e-3)
    photo = tiny_data.parent / "red-ladder-0.png"
    two, one = (czsl_core.load(f).rank(photo, vocabulary="model", filter="none") for f in folders)
    assert_close(two.probabilities, one.probabilities, atol=5e-3, rtol=0)


def test_cds_learns_the_same_specificity(launched, trained):
    two, one = (czsl_core.load(f).model.method for f in (launched[0] / "cds", trained("cds")))
    assert_close(*(m.pair_specificity(m.vocabulary) for m in (two, one)), atol=5e-3, rtol=0)


def test_evaluation_agrees_with_one_process_and_only_the_first_prints(
    launched, trained, czsl, tiny_data
):
    alone = czsl("evaluate", "--model", trained("cds"), "--data", tiny_data, "--json").out
    (together,) = (line for line in launched[1].splitlines() if line.startswith("{"))
    together, alone = json.loads(together), json.loads(alone)
    assert together.pop("notes") == alone.pop("notes")
    assert together == pytest.approx(alone, abs=1e-3)
    assert launched[1].count("Saved epoch") == len(JOBS)
