"""Tests that need something of the machine are never skipped silently: the closing summary names each."""

import os
import shutil
import time
from collections import defaultdict
from functools import cache

import pytest
from support import chromium

from harness.domain.errors import HostError
from harness.vendors import find_cards

pytest_plugins = ["quick", "using", "indexes", "lab"]
SERVERS = {
    "dockerd": ("dockerd", "mount"),
    "sshd": ("sshd", "ssh", "dockerd", "openssl"),
    "slurm": ("slurmctld", "slurmd", "sbatch", "munged"),
    "podman": ("podman", "catatonit"),
}
PROGRAMS = {
    "compiler": ("gcc", "g++"),
    "git": ("git",),
    "actionlint": ("actionlint", "shellcheck"),
    "registry": ("docker-registry",),
}
NEEDS = ("engine", "gpu", *PROGRAMS, "browser", "large", "musa_source", *SERVERS)
START = time.monotonic()


def pytest_addoption(parser):
    parser.addoption("--large", action="store_true", help="also use real CUDA wheels and images")
    parser.addoption("--torch-musa", metavar="CLONE", help="hold the MUSA backend to this clone of torch_musa")
    parser.addoption("--minutes", type=float, help="start no test after this long, and name those that are left")
    parser.addoption("--require-engine", action="store_true", help="fail, not skip, without a Docker engine")
    parser.addoption("--require-gpu", action="store_true", help="fail, not skip, without a GPU")


@cache
def lacking(need, config):
    if need == "engine":
        from harness.runners.docker.engine import Engine

        try:
            Engine()
        except HostError as error:
            return error.cause
    if need == "gpu" and all(card.vendor == "cpu" for card in find_cards()):
        return "No GPU was found."
    if need in PROGRAMS and not all(map(shutil.which, PROGRAMS[need])):
        return f"They need {' and '.join(PROGRAMS[need])}."
    if need in SERVERS and not (all(map(shutil.which, SERVERS[need])) and os.getuid() == 0):
        return f"They need root, and these programs: {', '.join(SERVERS[need])}."
    if need == "browser" and not chromium():
        return "Chromium is not installed."
    if need == "large" and not config.getoption("--large"):
        return "They download 10 GB, so they need `make test ARGS=--large`."
    if need == "musa_source" and not config.getoption("--torch-musa"):
        return "They read a clone of MooreThreads/torch_musa: `make test ARGS=--torch-musa=/its/path`."
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    for need in NEEDS:
        reason = item.get_closest_marker(need) and lacking(need, item.config)
        if reason and item.config.getoption(f"--require-{need}", False):
            pytest.fail(reason, pytrace=False)
        if reason:
            item.user_properties.append(("lacks", (need, reason)))
            pytest.skip(reason)
    if (minutes := item.config.getoption("--minutes")) is not None and time.monotonic() - START > 60 * minutes:
        reason = f"This machine did not reach them in {minutes:g} minutes. `make test` runs them all."
        item.user_properties.append(("lacks", ("further", reason)))
        pytest.skip(reason)


def pytest_collection_modifyitems(items):
    """The groups take longest for what they cover, so they come last."""
    items.sort(key=lambda item: bool(item.get_closest_marker("xdist_group")))


def pytest_terminal_summary(terminalreporter):
    not_run = defaultdict(list)
    for report in terminalreporter.stats.get("skipped", []):
        if lack := dict(report.user_properties).get("lacks"):
            not_run[tuple(lack)].append(report.nodeid)
    for (need, reason), tests in not_run.items():
        terminalreporter.section(f"{len(tests)} {need} tests DID NOT RUN", yellow=True)
        terminalreporter.line(reason)
        for test in tests:
            terminalreporter.line(f"  {test}")


@pytest.fixture(autouse=True, scope="session")
def own_locks(tmp_path_factory):
    """Or each worker would wait for the other's cells to leave the CPU."""
    os.environ["GPUMATRIX_LOCKS"] = str(tmp_path_factory.mktemp("locks"))


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    """Away from the repository's own matrix.yaml and reports."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
