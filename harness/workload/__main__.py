"""`python -m workload JOB`: keep the time limits from outside the worker, and replace one that crashes or hangs."""

from __future__ import annotations

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from .endings import describe_exit
from .job import Job
from .journal import RESTART, Journal


def hangs(worker: subprocess.Popen[bytes], journal: Journal, job: Job, deadline: float) -> str | None:
    """Wait for the worker. If it has to be stopped, say why."""
    size, since = journal.size(), time.monotonic()
    while True:
        with suppress(subprocess.TimeoutExpired):
            worker.wait(0.25)
            return None
        now = time.monotonic()
        if journal.size() != size:
            size, since = journal.size(), now
        if now > deadline or now - since > job.check_seconds:
            break
    for stop in (worker.terminate, worker.kill):  # the first makes it print where it is
        stop()
        with suppress(subprocess.TimeoutExpired):  # stuck inside a driver, a process cannot die
            worker.wait(2)
    if now > deadline:
        return f"still running at the time limit of {job.timeout_seconds:g} s"
    return f"it hung: still running after half the time limit of {job.timeout_seconds:g} s"


def main(job_file: Path) -> int:
    job, journal = Job.read(job_file), Journal(job_file.with_name("events.jsonl"))
    if job.weights and not Path(job.weights, "model.safetensors").is_file():  # no check may be blamed for that
        sys.exit("The weights have been removed since they were fetched. Run the cell again.")
    deadline = time.monotonic() + job.total_seconds
    while True:
        start = journal.size()
        worker = subprocess.Popen([sys.executable, "-m", f"{__package__}.worker", str(job_file)])
        hang = hangs(worker, journal, job, deadline)
        steps = [e for e in journal.read(start) if e["event"] in ("opened", "started", "finished", "closed", "done")]
        if worker.returncode == RESTART and steps and steps[-1]["event"] == "closed":
            continue
        if not steps or steps[-1]["event"] in ("closed", "done"):  # no check is to blame, so the host judges it
            code = 1 if hang else worker.returncode
            return 128 - code if code < 0 else code
        last, ending = steps[-1], {"outcome": "failed", "message": hang or describe_exit(worker.returncode)}
        if last["event"] == "started":
            journal.write(**{**last, "event": "finished", "hung": bool(hang), **ending})
        elif hang or worker.returncode != RESTART:  # in no check, as when importing a file of them
            opened = [step for step in steps if step["event"] == "opened"][-1]
            journal.write(**{**opened, "event": "finished", **ending})
            journal.write("closed", group=opened["group"])
        if time.monotonic() > deadline:
            journal.write("finished", name="the remaining checks", outcome="skipped", message="no time was left")
            journal.write("done")
            return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve()))
