"""Calls to uv."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from harness.builds.cache import WHEELS, cache_folder
from harness.builds.sources import Sources
from harness.domain.crew import stoppable
from harness.domain.execution import Log

THIS_PYTHON = "{}.{}".format(*sys.version_info)


class UvError(Exception):
    @property
    def summary(self) -> str:
        """uv's message on one line, without the echoes in the middle of a long chain of causes."""
        text = str(self)  # older releases draw the chain as a tree
        lines = [
            line.strip(" \t\u00d7\u2570\u251c\u2502\u2500\u25b6").removeprefix("cause: ")
            for line in text[max(text.find("error:"), 0) :].splitlines()
        ]
        lines = [line.removeprefix("error: ").rstrip(".:") for line in lines if line]
        return ": ".join(lines if len(lines) < 5 else [*lines[:2], lines[-1]])[:1000]


def uv(*arguments: str, sources: Sources, offline: bool, log: Log, stdin: str = "") -> str:
    """Its standard output. Its remarks go to the log as they come."""
    from uv import find_uv_bin  # too large for the kit of `make gpu-check`, which builds nothing

    env = sources.env | {"UV_CACHE_DIR": str(cache_folder(WHEELS)), "NO_COLOR": "1", "UV_NO_WRAP": "1"}
    if env.get("UV_CONFIG_FILE"):
        env["UV_CONFIG_FILE"] = str(Path(env["UV_CONFIG_FILE"]).absolute())
    command = [find_uv_bin(), *arguments, *(["--offline"] if offline else [])]
    # In an empty folder, so that no project around us lends its environment, or settings that would alter a pin.
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as output:
        given.write(stdin.encode())
        given.seek(0)
        process = subprocess.Popen(
            command, cwd=Path(folder), env=env, stdin=given, stdout=output, stderr=subprocess.PIPE
        )
        remarks = []
        with process:
            try:
                with stoppable(process.kill):
                    for raw in process.stderr or ():
                        remarks.append(raw.decode(errors="replace"))
                        log.write(remarks[-1])
                        if remarks[-1].lstrip().startswith("Download"):
                            log.progress.detail(remarks[-1].strip())
            except BaseException:
                process.kill()
                raise
        if process.returncode:
            raise UvError("".join(remarks))
        output.seek(0)
        return output.read().decode(errors="replace")


def find_python(version: str, log: Log) -> str | None:
    """An interpreter of that X.Y on this host. Nothing is downloaded."""
    if version == THIS_PYTHON:
        return str(Path(sys.executable).resolve())
    try:
        found = uv("python", "find", "--system", version, sources=Sources(dict(os.environ)), offline=True, log=log)
    except UvError:
        return None
    return found.strip()
