"""The way to an engine that the matrix names: by context, ssh or TLS, and never unverified."""

import os
import re
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import docker
from docker.context import ContextAPI
from docker.tls import TLSConfig

from harness.domain.errors import HostError, InputError
from harness.runners.docker.tunnel import Tunnel

FILES = ("ca.pem", "cert.pem", "key.pem")
LOOPBACK = ("localhost", "127.0.0.1", "::1")
# A followed log has no time limit, so only these notice a host that has lost its power: after a minute.
KEEP_ALIVE = {"TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 3, "TCP_SYNCNT": 3, "TCP_NODELAY": 1}
FIXES = {
    "(?i)host key": "Log in once with ssh, and check the key's fingerprint before you accept it.",
    r"Permission denied \(": "Give ssh a key for it, in an agent or in ~/.ssh/config. No password is asked for.",
    "(?i)permission denied": "Add the user to that host's docker group.",
    "(?i)certificate|SSL|TLS": "Check that ca.pem signed the engine's certificate for this name, and cert.pem's date.",
}


class Unreachable(HostError):
    """What ssh or TLS said stays out of the cause, which is stored: it may name hosts and users that we do not know."""

    def __init__(self, name: str, said: str) -> None:
        fixes = (fix for words, fix in FIXES.items() if re.search(words, said))
        super().__init__(f"{name} does not answer.", next(fixes, "Check the host and its engine."))
        self.said = said


@dataclass(frozen=True)
class Remote:
    name: str
    url: str
    certs: Path | None = None

    @property
    def private_names(self) -> list[str]:
        url = urlsplit(self.url)
        return [name for name in (self.name, url.hostname, url.username) if name]

    def tunnel(self) -> Tunnel | None:
        return Tunnel(self.url) if self.url.startswith("ssh:") else None

    def client(self, tunnel: Tunnel | None, version: str = "1.40") -> docker.DockerClient:
        """With a version, so that the SDK asks for none before the settings below are made."""
        authority, *ours = (str(self.certs / name) for name in FILES) if self.certs else ("",)
        tls = self.certs and TLSConfig((ours[0], ours[1]), authority, verify=True)
        url = f"unix://{tunnel.path}" if tunnel else self.url.rstrip("/")
        client = docker.DockerClient(url, version=version, timeout=30, tls=tls or False)
        client.api.trust_env = False  # REQUESTS_CA_BUNDLE would take the place of ca.pem, and a proxy the engine's
        options = [(socket.IPPROTO_TCP, getattr(socket, k), n) for k, n in KEEP_ALIVE.items() if hasattr(socket, k)]
        adapter: Any = client.api.adapters.get("https://")
        if adapter:
            adapter.init_poolmanager(1, 10, socket_options=[(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1), *options])
        return client


def resolve(address: str, name: str | None, certs: Path | None) -> Remote:
    """Raises InputError for what could never be reached safely."""
    name = name or urlsplit(address).netloc.rpartition("@")[2] or address
    if "://" not in address:
        address, certs = _of_context(address, certs)
    url = urlsplit(address)
    if url.scheme not in ("tcp", "https") or (not certs and url.scheme == "tcp" and url.hostname in LOOPBACK):
        return Remote(name, address)
    certs = certs or Path(os.environ.get("DOCKER_CERT_PATH") or Path.home() / ".docker")
    if missing := [file for file in FILES if not (certs / file).is_file()]:
        fix = "Name their folder in `certs`, or use ssh://. An engine is never reached without verification."
        raise InputError(f"{name} needs TLS, and {certs} lacks {', '.join(missing)}.", fix)
    return Remote(name, address if url.port else f"{address.rstrip('/')}:2376", certs)


def _of_context(name: str, certs: Path | None) -> tuple[str, Path | None]:
    try:
        context = ContextAPI.get_context(name)
    except Exception as error:  # the SDK raises a bare Exception for a damaged file
        raise InputError(f"The Docker context {name} cannot be read: {error}", "Make it again.") from error
    if context is None:
        fix = f"`docker context ls` lists them. For a machine of that name, write ssh://{name}."
        raise InputError(f"There is no Docker context called {name}.", fix)
    stored = Path(context.tls_path, "docker")
    return str(context.Host), certs or (stored if stored.is_dir() else None)
