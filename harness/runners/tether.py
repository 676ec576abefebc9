"""A process that cannot outlive us, even if we are killed; nor can those that it starts."""

import subprocess
import sys
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

from harness.runners import reaper
from harness.runners.launch import GRACE_SECONDS


class Tether:
    """For one process, which ends with the context. The reaper starts first, so that no moment goes unwatched."""

    def __init__(self) -> None:
        self.mark = f"GPUMATRIX_TETHER_{uuid.uuid4().hex}"  # a name of its own, so that tethers can nest
        self.process: subprocess.Popen[bytes] | None = None
        self.reaper = subprocess.Popen(
            [sys.executable, "-IS", reaper.__file__, self.mark],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,  # out of reach of a signal to our whole group
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )

    def start(self, command: Sequence[str], env: Mapping[str, str], **options: Any) -> subprocess.Popen[bytes]:
        self.process = subprocess.Popen(command, env={**env, self.mark: "1"}, **options)
        self._tell(f"{self.process.pid}\n")
        return self.process

    def release(self) -> None:
        self._tell("released\n")

    def end(self) -> None:
        """From any thread, and more than once."""
        assert self.reaper.stdin
        if sys.platform == "win32" and self.process and self.process.poll() is not None:
            self.release()  # its number may be another's by now
        self.reaper.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self.reaper.wait(GRACE_SECONDS)
        if self.process:
            self.process.kill()  # in case the reaper itself was killed
            with suppress(subprocess.TimeoutExpired):  # stuck inside a driver, a process cannot die
                self.process.wait(GRACE_SECONDS)

    def _tell(self, line: str) -> None:
        assert self.reaper.stdin
        with suppress(OSError, ValueError):
            self.reaper.stdin.write(line.encode())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()
