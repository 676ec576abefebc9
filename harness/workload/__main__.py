"""`python -m workload JOB`: run the suite in stages, appending to events.jsonl beside the job file."""

from __future__ import annotations

import faulthandler
import os
import sys
from pathlib import Path

import pytest

from .fixtures import Fixtures
from .job import Job
from .recorder import Recorder

CHECKS = Path(__file__).parent / "checks"


def main(job_file: Path) -> None:
    job, folder = Job.read(job_file), job_file.parent
    # A watchdog in C: it prints where a hang is, and ends the process even when the host has gone.
    faulthandler.enable()
    faulthandler.dump_traceback_later(job.timeout_seconds, exit=True)

    # Nothing in the environment may add to the suite or select from it.
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    for name in ("PYTEST_ADDOPTS", "PYTEST_PLUGINS"):
        os.environ.pop(name, None)
    recorder = Recorder(folder / "events.jsonl")
    options = ["-c", str(CHECKS / "pytest.ini"), f"--rootdir={folder}", f"--confcutdir={folder}"]
    plugins = [recorder, Fixtures(job, recorder)]

    def passes(target: Path | str, *more: str) -> bool:
        before = len(recorder.outcomes)
        code = pytest.main([*options, str(target), *more], plugins=plugins)
        outcomes = set(recorder.outcomes[before:])
        all_skipped = code == pytest.ExitCode.NO_TESTS_COLLECTED and outcomes == {"skipped"}
        if code != pytest.ExitCode.OK and "failed" not in outcomes and not all_skipped:
            reason = pytest.ExitCode(code).name.lower().replace("_", " ")
            recorder.finish(Path(target).name, "failed", f"pytest could not run it: {reason}")
        return code == pytest.ExitCode.OK

    stack, after_use = CHECKS / "test_stack.py", "after_use"
    if passes(stack, "-x", "-k", f"not {after_use}") and job.backend and passes(CHECKS / "test_device.py"):
        right = [passes(path) for path in (CHECKS / "test_answers.py", *(folder / name for name in job.checks))]
        if all(right):
            passes(CHECKS / "test_speed.py")
        passes(stack, "-k", after_use)
    recorder.write("done")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
