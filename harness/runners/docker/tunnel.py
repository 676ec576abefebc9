"""A local socket that leads to an engine behind ssh. OpenSSH does the work, so the user's ssh settings all count."""

import shlex
import shutil
import socket
import subprocess
import tempfile
import threading
import weakref
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from harness.domain.errors import HostError

# These outrank the user's files. A host that falls silent is given up after a minute.
OPTIONS = (
    *("BatchMode=yes", "StrictHostKeyChecking=yes", "ConnectTimeout=15", "ServerAliveInterval=15"),
    *("ServerAliveCountMax=4", "ClearAllForwardings=yes", "RequestTTY=no", "RemoteCommand=none", "LogLevel=ERROR"),
    *("ControlMaster=auto", "ControlPersist=5"),  # most calls take a connection, and a login costs far more than one
)


def ssh_command(address: str, master: Path) -> list[str]:
    url = urlsplit(address)
    words = [word for option in OPTIONS for word in ("-o", option)] + ["-S", str(master).replace("%", "%%")]
    words += ["-p", str(url.port)] * bool(url.port) + ["-l", str(url.username)] * bool(url.username)
    engine = ["--host", f"unix://{url.path}"] * bool(url.path.strip("/"))
    return ["ssh", *words, "--", str(url.hostname), shlex.join(["docker", *engine, "system", "dial-stdio"])]


class Tunnel:
    def __init__(self, address: str) -> None:
        if not shutil.which("ssh") or not hasattr(socket, "AF_UNIX"):
            raise HostError("ssh:// needs OpenSSH's client, on Linux or macOS.", "Install it, or use TLS.")
        folder = Path(tempfile.mkdtemp(prefix="gpumatrix-"))  # closed to other users
        self.path, self.said, listener = folder / "engine", folder / "said", socket.socket(socket.AF_UNIX)
        listener.bind(str(self.path))
        listener.listen(64)
        command = ssh_command(address, folder / "ssh")
        threading.Thread(target=_serve, args=[listener, command, self.said], daemon=True).start()
        weakref.finalize(self, _close, listener, folder)

    def complaint(self) -> str:
        """ssh's own last words."""
        with suppress(OSError):
            return " ".join(self.said.read_text(errors="replace").strip().splitlines()[-2:])
        return ""


def _serve(listener: socket.socket, command: list[str], said: Path) -> None:
    """Each ssh ends when its connection does, and their shared login some seconds after the last."""
    with suppress(OSError):  # the listener was closed
        while True:
            with listener.accept()[0] as connection, said.open("ab") as errors:
                # In a session of its own: after Ctrl-C, our containers have yet to be removed through it.
                ends = connection.fileno()
                ssh = subprocess.Popen(command, stdin=ends, stdout=ends, stderr=errors, start_new_session=True)
            threading.Thread(target=ssh.wait, daemon=True).start()


def _close(listener: socket.socket, folder: Path) -> None:
    with suppress(OSError):
        listener.shutdown(socket.SHUT_RDWR)
    listener.close()
    shutil.rmtree(folder, ignore_errors=True)
