import json
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def input_directory():
    """Images of the demo object, and their camera files as other tools write them."""
    return Path(__file__).parents[1] / "fixtures" / "inputs"


@pytest.fixture
def run_infer(run_cli):
    """Run `sdpose infer --json` for the demo object; return its exit status, JSON records and stderr."""

    def run_command(*arguments):
        status, stdout, stderr = run_cli("infer", *arguments, "--json", "--objects", "widget")
        return status, [json.loads(line) for line in stdout.splitlines()], stderr

    return run_command
