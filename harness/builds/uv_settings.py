"""uv's settings files, found as uv finds them. uv runs in an empty folder for us, and sometimes without any of them."""

import os
import sys
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from harness.domain.errors import HostError


class Table(BaseModel):
    model_config = ConfigDict(frozen=True, alias_generator=lambda name: name.replace("_", "-"), defer_build=True)


class Index(Table):
    url: str
    name: str | None = None
    default: bool = False
    explicit: bool = False  # only for the packages that a project assigns to it
    format: str = "simple"

    @property
    def is_flat(self) -> bool:
        return self.format == "flat"

    @property
    def named(self) -> str:
        """As uv's variables have it. The name leads uv to its password."""
        return f"{self.name}={self.url}" if self.name else self.url


class Written(Table):
    """Those of a file's settings that say where wheels come from, and how to get there."""

    index: list[Index] = []
    index_url: str | None = None
    extra_index_url: list[str] = []
    find_links: list[str] = []
    no_index: bool | None = None
    index_strategy: str | None = None
    allow_insecure_host: list[str] = []
    keyring_provider: str | None = None
    http_proxy: str | None = None
    https_proxy: str | None = None
    no_proxy: list[str] = []


@dataclass(frozen=True)
class SettingsFile:
    written: Written
    indexes: list[Index]  # however they were written, with whole addresses
    links: list[str]
    for_torch: list[str]  # the explicit indexes that are meant for it
    is_the_projects: bool  # then it may come from anyone, like the matrix

    @property
    def places(self) -> list[str]:
        return [*(index.url for index in self.indexes), *self.links]


def is_on(value: str | None) -> bool:
    return (value or "").lower() in ("1", "true", "t", "yes", "y", "on")


def as_address(place: str, folder: Path | None = None) -> str:
    return place if "://" in place else ((folder or Path()) / os.path.expanduser(place)).absolute().as_uri()  # noqa: PTH111


def settings_files() -> list[SettingsFile]:
    """The weightiest first."""
    if named := os.environ.get("UV_CONFIG_FILE"):
        return [_understood(Path(named), _read(Path(named)), False)]
    if is_on(os.environ.get("UV_NO_CONFIG")):
        return []
    return [*_of_the_project(), *(_understood(path, _read(path), False) for path in _of_the_host())]


def addresses() -> list[str]:
    """Every place that the files name, with any password in it."""
    try:
        files = settings_files()
    except HostError:  # then nothing was fetched either
        return []
    proxies = [proxy for file in files for proxy in (file.written.http_proxy, file.written.https_proxy) if proxy]
    return [*(place for file in files for place in file.places), *proxies]


def _of_the_host() -> list[Path]:
    """The user's, then the system's."""
    env = os.environ
    if sys.platform == "win32":
        user, system = env.get("APPDATA", ""), [env.get("SYSTEMDRIVE", "C:") + "\\ProgramData"]
    else:
        user = (
            env["XDG_CONFIG_HOME"] if env.get("XDG_CONFIG_HOME", "").startswith("/") else str(Path.home() / ".config")
        )
        system = [*filter(None, (env.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")), "/etc"]
    levels = [[user], [] if is_on(env.get("UV_NO_SYSTEM_CONFIG")) else system]
    files = ([Path(folder, "uv", "uv.toml") for folder in folders] for folders in levels)
    return [found for level in files for found in [file for file in level if os.access(file, os.R_OK)][:1]]


def _of_the_project() -> list[SettingsFile]:
    start = _workspace_root(Path(os.environ.get("UV_PROJECT") or ".").resolve())
    for folder in (start, *start.parents):
        table = _tool_table(folder)
        if os.access(file := folder / "uv.toml", os.R_OK):  # only pyproject.toml can assign packages to indexes
            return [_understood(file, _read(file) | {"sources": (table or {}).get("sources")}, True)]
        if table is not None:
            return [_understood(folder / "pyproject.toml", table, True)]
    return []


def _workspace_root(start: Path) -> Path:
    """A member's own settings do not count."""
    projects = [folder for folder in (start, *start.parents) if os.access(folder / "pyproject.toml", os.R_OK)]
    for root in projects[1:2]:
        with suppress(AttributeError, TypeError, ValueError, NotImplementedError):  # uv passes over a faulty one too
            workspace = (_tool_table(root) or {}).get("workspace", {})
            members, excluded = (
                {path for pattern in workspace.get(key, []) for path in root.glob(pattern)}
                for key in ("members", "exclude")
            )
            if projects[0] in members - excluded:
                return root
    return projects[0] if projects else start


def _tool_table(folder: Path) -> dict[str, Any] | None:
    with suppress(HostError, KeyError, TypeError, ValueError):  # uv goes on to the next folder too
        return dict(_read(folder / "pyproject.toml")["tool"]["uv"])
    return None


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise _unreadable(path, str(error)) from None


def _unreadable(path: Path, reason: str) -> HostError:
    return HostError(f"Cannot read uv's settings in {path}: {reason}.", "Mend that file, or set UV_NO_CONFIG=1.")


def _understood(path: Path, table: dict[str, Any], is_the_projects: bool) -> SettingsFile:
    try:
        top, pip = Written.model_validate(table), Written.model_validate(table.get("pip", {}))
    except ValidationError as error:
        raise _unreadable(path, f"`{next(iter(error.errors()[0]['loc']), 'pip')}` is not valid") from None
    written = top.model_copy(update={name: getattr(pip, name) for name in pip.model_fields_set})
    listed = [*pip.index, *top.index, *(Index(url=url) for url in (*pip.extra_index_url, *top.extra_index_url))]
    listed += [Index(url=written.index_url, default=True)] if written.index_url else []
    indexes = [index.model_copy(update={"url": as_address(index.url, path.parent)}) for index in listed]
    links = [as_address(link, path.parent) for link in (*pip.find_links, *top.find_links)]
    sources = table["sources"] if isinstance(table.get("sources"), dict) else {}

    for_torch = [
        one.url
        for one in indexes
        if one.explicit and (one.name in _assigned(sources.get("torch")) or "torch" in one.named)
    ]
    # One that is assigned to another package goes first, so that no stranger's package of that name is taken.
    others = {name for entry in sources.values() for name in _assigned(entry)}
    indexes = [
        one.model_copy(update={"explicit": False}) if one.name in others and one.url not in for_torch else one
        for one in sorted(indexes, key=lambda one: one.name not in others)
    ]
    return SettingsFile(written, indexes, links, for_torch, is_the_projects)


def _assigned(source: object) -> list[str]:
    """The names of the indexes in one entry of `tool.uv.sources`."""
    entries = source if isinstance(source, list) else [source]
    return [str(one["index"]) for one in entries if isinstance(one, dict) and "index" in one]
