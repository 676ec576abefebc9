"""The engine writes a container's variables to its disk, so private ones go in through a pipe and shared memory."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from docker.models.containers import Container

from harness.domain.cell import Settings
from harness.domain.variables import private

FOR_THE_ENGINE = ("NVIDIA_VISIBLE_", "NVIDIA_DRIVER_", "NVIDIA_REQUIRE_", "MTHREADS_", "AMD_VISIBLE_")
FILE = "/dev/shm/gpumatrix-variables"
RECEIVE = f"""
import os, sys
with open("{FILE}.part", "w") as file:
    file.write(sys.stdin.readline())
os.rename("{FILE}.part", "{FILE}")
"""
AWAIT = f"""
import json, os, signal, sys, time
end = time.monotonic() + 120
while not os.path.exists("{FILE}"):
    time.sleep(0.02) if time.monotonic() < end else sys.exit("The cell's credentials did not arrive.")
os.environ.update(json.load(open("{FILE}")))
os.remove("{FILE}")
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
try:
    os.execvp(sys.argv[1], sys.argv[1:])
except OSError as error:
    print(sys.argv[1] + ":", error.strerror, file=sys.stderr)
    sys.exit(127 if isinstance(error, FileNotFoundError) else 126)
"""


@dataclass(frozen=True)
class Secrets:
    values: dict[str, str]
    python: str

    @classmethod
    def take(cls, env: dict[str, str], settings: Settings, python: str) -> "Secrets":
        """Out of `env`. The engine itself must see which cards a container gets."""
        names = private(settings.env, settings.public_env).keys() & env
        return cls({name: env.pop(name) for name in names if not name.startswith(FOR_THE_ENGINE)}, python)

    def before(self, command: Sequence[str]) -> list[str]:
        return [self.python, "-IS", "-c", AWAIT, *command] if self.values else list(command)

    def start(self, container: Container) -> None:
        container.start()
        if self.values:
            channel = container.exec_run([self.python, "-IS", "-c", RECEIVE], stdin=True, socket=True).output
            pipe = getattr(channel, "_sock", channel)
            pipe.sendall(json.dumps(self.values).encode() + b"\n")  # type: ignore[union-attr]
            pipe.recv(1)  # type: ignore[union-attr]
