"""`merge` and `export` finish after a kill, and have nothing to do after success."""

import shutil

import pytest

from tests.helpers import ROOT, faulty, numbered, sh, tool, write
from tests.sharding import files
from tests.team import Alone

COMMANDS = {
    "merge": ["merge", "a", "b", "-o", "x/all"],
    "export": ["export", "a", "--format", "olmo", "-o", "x", "--shards", "2"],
}


@pytest.fixture(autouse=True)
def datasets(here):
    Alone().encode(write("a.jsonl", numbered(100)), "a", holdout=0.2)
    Alone().encode(write("b.jsonl", numbered(50)), "b")


@pytest.mark.parametrize("job", COMMANDS)
def test_a_second_run_is_already_complete(job):
    tool(*COMMANDS[job], cwd=".")
    first, again = files("x"), tool(*COMMANDS[job], cwd=".")
    assert "already complete" in again.stdout + again.stderr and files("x") == first


@pytest.mark.parametrize("job", COMMANDS)
def test_a_kill_before_each_rename(job):
    tool(*COMMANDS[job], cwd=".")
    whole = files("x")
    for renames in range(30):
        for folder in "x", "x_valid":
            shutil.rmtree(folder, ignore_errors=True)
        faults = [
            {"at": f"os:{name}", "do": "kill one 0", "after": renames}
            for name in ("rename", "replace")
        ]
        if (
            sh(
                *faulty(faults, *COMMANDS[job], "-j", 1),
                code=None,
                cwd=".",
                env={"PYTHONPATH": ROOT},
            ).returncode
            == 0
        ):
            break
        tool(*COMMANDS[job], "-j", 1, cwd=".")
        assert files("x") == whole, renames
    assert 1 < renames < 29
