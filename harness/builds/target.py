"""The Python that wheels are for, as uv is told of it."""

import platform
import sys
from dataclasses import dataclass

from harness.domain.versions import parts


@dataclass(frozen=True)
class Target:
    python: str
    machine: str = "x86_64"
    glibc: str | None = "2.28"
    interpreter: str | None = None  # one on this host, whose own platform then counts

    @property
    def arguments(self) -> list[str]:
        if self.interpreter:
            return ["--python", self.interpreter]
        minor = parts(self.glibc or "2.28")[1]
        level = 17 if minor < 28 else 28 if minor < 31 else min(minor, 40)  # the levels that uv knows
        system = f"{self.machine}-manylinux_2_{level}"
        return ["--python", sys.executable, "--python-version", self.python, "--python-platform", system]

    @property
    def platform(self) -> str:
        """Those that share this share a lock's wheels."""
        return f"{sys.platform if self.interpreter else 'linux'}-{self.machine.lower()}-py{self.python}"

    @classmethod
    def on_host(cls, python: str, interpreter: str) -> "Target":
        return cls(python, platform.machine(), None, interpreter)
