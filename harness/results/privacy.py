"""What is stored tells of no person, machine or network, and holds no secret."""

import getpass
import os
import re
import socket
import sys
import uuid
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from harness.builds.cache import cache_root, digest, lock
from harness.builds.sources import pip_settings
from harness.builds.uv_settings import addresses as uv_addresses
from harness.domain.cell import Cell
from harness.domain.credentials import HIDDEN, known_secrets, without_credentials
from harness.domain.execution import plain
from harness.domain.mask import Mask
from harness.domain.variables import private
from harness.results.addresses import (
    hosts_in,
    is_internal,
    is_public,
    registry_of,
    with_addresses,
    without_addresses,
)

USER, HOST, REMOTE = "HIDDEN-USER", "HIDDEN-HOST", "HIDDEN-REMOTE"
# Names that tell of nobody, and that a log needs as words.
GENERIC = re.compile(
    r"(?i).{0,2}|root|users?|admin|nobody|tests?|app|runner|docker|venv|build|(local)?host|server|node|worker|main"
    r"|linux|ubuntu|debian|python|(py)?torch|nvidia|amd|cuda|rocm|musa|gpu|cpu|gpumatrix"
)
OTHER_HOMES = re.compile(
    r"""(?i)(/home/|/Users/|\b[a-z]:\\{1,2}Users\\{1,2})(?!HIDDEN-)[^/\\\s'"`:;,]+(?: \w+(?=[/\\]))?"""
)
SERIALS = re.compile(
    r"\b(?:GPU|MIG)-[0-9a-fA-F]{8}[0-9a-fA-F-]*|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"
    r"|\b(?:[0-9a-fA-F]{2}:){5}[0-9a-fA-F]{2}\b"
    r"""|\b((?i:(?:\w+_)?serial(?:[ _]?number)?|unique[ _]id|uuid|pdi)["']?[ \t]{0,60}[:=][ \t]*["']?)"""
    r"(?=[\w-]*\d)[\w-]{6,}"
)
SOURCE_VARIABLE = re.compile(r"(?i)INDEX|PROXY|MIRROR|ENDPOINT|FIND_LINKS|DOCKER_HOST")
WORD_LIKE = 4  # a user called max or dev must not spoil max_split_size_mb or /dev/kfd


def _pattern(name: str, mark: str) -> re.Pattern[str]:
    word = rf"(?<![a-z0-9])(?<!HIDDEN-){re.escape(name)}(?![a-z0-9])"
    if mark != HOST and name.isalpha() and len(name) <= WORD_LIKE:
        word = rf"(?:(?<=-of-)|(?<=user[= ])|(?<=name=)|(?<=~)){word}|(?<=\w/){word}(?![\w.-])|{word}(?=@)"
        word += rf"|^{re.escape(name)}(?=: | does not | stopped )" * (mark == REMOTE)
    return re.compile(word, re.IGNORECASE)


def _own_names() -> dict[str, str]:
    host, user = socket.gethostname(), ""
    with suppress(KeyError, OSError):  # a user without a passwd entry
        user = getpass.getuser()
    return {host.partition(".")[0]: HOST, host: HOST, Path.home().name: USER, user: USER}


def _sources(cell: Cell) -> list[str]:
    """Whatever may name a place that it fetches from."""
    settings = cell.settings
    # Asking pip takes a process, and settings that were never read have sent nothing anywhere.
    of_pip = pip_settings().values() if pip_settings.cache_info().currsize else ()
    of_host = [value for name, value in os.environ.items() if SOURCE_VARIABLE.search(name)]
    return [*of_pip, *uv_addresses(), *of_host, settings.index or "", *settings.packages, *settings.setup]


class Scrubber:
    """For the texts of one cell."""

    def __init__(
        self, cell: Cell, others: Sequence[str] = (), registry: str | None = None, baseline: Cell | None = None
    ) -> None:
        """`others` are the names of further hosts, and of users there."""
        settings, sources = cell.settings, _sources(cell)
        self.cells = [cell, baseline] if baseline else [cell]
        self.secrets = known_secrets(private(settings.env, settings.public_env), sources)
        registries = filter(None, map(registry_of, (settings.base or "", registry or "")))
        self.mirrors = hosts_in([*sources, *settings.env.values()]).union(registries)
        self.repository = registry.partition("/")[2] if registry and registry_of(registry) else None
        # A host called after its card is named by the cell's id already.
        self.names = [
            (_pattern(name, mark), mark)
            for name, mark in sorted(
                (dict.fromkeys(others, REMOTE) | _own_names()).items(), key=lambda pair: -len(pair[0])
            )
            if not GENERIC.fullmatch(name) and f"-{name.lower()}-" not in f"-{cell.id}-"
        ]

    @cached_property
    def _masks(self) -> list[Mask]:
        return list(map(Mask.of, self.cells))

    def mask(self, text: str) -> str:
        """Only the values of variables."""
        for mask in self._masks:
            text = mask(text)
        return text

    def text(self, text: str, *, keeps_links: bool = False, remember: bool = True) -> str:
        """`keeps_links`: it was written for readers, so only its links to mirrors and inner hosts go."""
        text = self.setting(self.mask(plain(text)), keeps_links=keeps_links, remember=remember)
        if self.repository:  # a registry's answers name it without the host
            start = r"(?<![\w/-])" if "/" in self.repository else r"(?<=repository[ :])"
            text = re.sub(rf"{start}{re.escape(self.repository)}(?![\w-])", HIDDEN, text)
        return text

    def setting(self, text: str, *, keeps_links: bool = False, remember: bool = True) -> str:
        """It is compared and read back, so it must not change with whichever variables happen to be set."""

        def is_hidden(host: str) -> bool:
            return host in self.mirrors or is_internal(host) or not (keeps_links or is_public(host))

        text = without_addresses(without_credentials(plain(text), self.secrets), self.mirrors, is_hidden, remember)
        if len(home := str(Path.home())) > 1:
            text = re.sub(rf"(?<![\w/.]){re.escape(home)}(?![\w.-])", "~", text)
        for name, mark in self.names:
            text = name.sub(mark, text)
        return SERIALS.sub(r"\1HIDDEN-SERIAL", OTHER_HOMES.sub(rf"\1{HIDDEN}", text))

    def log(self, text: str) -> str:
        """A virtual environment's folder tends to be named after somebody's project."""
        if sys.prefix != sys.base_prefix:
            text = re.sub(rf"(?<![\w/.]){re.escape(sys.prefix)}(?![\w.-])", "HIDDEN-VENV", text)
        return self.text(text, remember=False)


def unmasked(text: str) -> str:
    """As far as this host can tell. Credentials stay hidden."""
    names = {mark: name for name, mark in _own_names().items()}
    return with_addresses(text).replace(USER, names.get(USER, USER)).replace(HOST, names.get(HOST, HOST))


def unmasked_value(text: str) -> str:
    """Of a setting, which may be a path in the home folder."""
    return os.path.expanduser(unmasked(text))  # noqa: PTH111


def is_masked(text: str) -> bool:
    return HIDDEN in text or "HIDDEN-" in text


def host_id() -> str:
    """The same for every run on this machine, and telling nothing about it."""
    with suppress(OSError):
        if machine := Path("/etc/machine-id").read_text().strip():
            return digest("gpumatrix", machine)
    file = cache_root() / "host-id"
    with lock("host-id"):
        if not file.exists():
            file.write_text(digest(uuid.uuid4().hex))
        return file.read_text()
