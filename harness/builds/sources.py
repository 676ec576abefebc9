"""The host's pip settings and uv's files, restated as uv's variables."""

import ast
import os
import re
import subprocess
import sys
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import certifi

from harness.builds.cache import PINS, cache_folder, digest
from harness.builds.uv_settings import SettingsFile, as_address, is_on, settings_files

CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", re.DOTALL)

PLACES = re.compile(r"UV_(DEFAULT_INDEX|INDEX|INDEX_URL|EXTRA_INDEX_URL)")
NAMED = re.compile(r"^[\w.-]+=")  # before an index's address


@dataclass(frozen=True)
class Sources:
    env: dict[str, str] = field(default_factory=dict)  # addresses go here, out of the process list
    arguments: tuple[str, ...] = ()
    files: tuple[SettingsFile, ...] = ()  # uv's
    is_widened: bool = False  # by an index that is not of the host's settings

    @property
    def preferred(self) -> list[str]:
        """The indexes that uv's files put before the default one."""
        indexes = (one for file in self.files for one in file.indexes)
        return [one.named for one in indexes if not (one.explicit or one.is_flat or one.default)]

    @property
    def strategy(self) -> str:
        """As with pip the best version wins, unless uv's settings guard a company's names with an index of its own."""
        written = (self.env.get("UV_INDEX_STRATEGY"), *(file.written.index_strategy for file in self.files))
        # PyTorch's index holds old copies of common packages, so there must be a way past it.
        guard = "unsafe-first-match" if self.is_widened else "first-index"
        return next(filter(None, written), guard if self.preferred else "unsafe-best-match")

    def also(self, index: str) -> "Sources":
        """With this index, or folder of wheels, ahead of all but the preferred ones."""
        if self._is_flat(index):
            return replace(self, arguments=("--find-links", as_address(index), *self.arguments))
        indexes = dict.fromkeys([*self.preferred, self._with_login(index), *self.env.get("UV_INDEX", "").split()])
        return replace(self, env=self.env | {"UV_INDEX": " ".join(indexes)}, is_widened=True)

    def only(self, index: str) -> "Sources":
        """This index alone, still with the host's proxy, certificates and logins."""
        env = {name: value for name, value in self.env.items() if not PLACES.fullmatch(name)}
        env.pop("UV_CONFIG_FILE", None)  # the files may name more indexes, and what else they say is restated
        if self._is_flat(index):
            return Sources(env, ("--no-config", "--no-index", "--find-links", as_address(index)))
        return Sources(env | {"UV_DEFAULT_INDEX": self._with_login(index)}, ("--no-config",))

    @property
    def indexes(self) -> list[str]:
        written = [index.url for file in self.files for index in file.indexes if not index.explicit]
        return list(dict.fromkeys([*(NAMED.sub("", word) for word in self._in_variables), *written]))

    @property
    def links(self) -> list[str]:
        given = [word for word in self.arguments if "://" in word]
        return [*given, *(link for file in self.files for link in file.links)]

    @property
    def folders(self) -> list[Path]:
        """Those of the places that are on this host."""
        return list(dict.fromkeys(filter(None, map(local_path, (*self.links, *self.indexes)))))

    @property
    def for_torch(self) -> list[str]:
        return [index for file in self.files for index in file.for_torch]

    @property
    def forbids_indexes(self) -> bool:
        return _forbid_indexes(self.files)

    @property
    def of_the_project(self) -> list[str]:
        """The places that the current folder's own settings add, or that they let stand in for an index."""
        own = [file for file in self.files if file.is_the_projects]
        unchecked = (one for file in own for one in (file.written.http_proxy, *file.written.allow_insecure_host))
        return [*(place for file in own for place in file.places), *filter(None, unchecked)]

    def names(self, index: str) -> bool:
        places = (*self.indexes, *self.links, *self.for_torch)
        return as_address(index).rstrip("/") in {address.rstrip("/") for address in places}

    @property
    def _in_variables(self) -> list[str]:
        return [word for name, value in self.env.items() if PLACES.fullmatch(name) for word in value.split()]

    def _with_login(self, index: str) -> str:
        """As the settings have that index, if they do: with its password, or the name that leads uv to it."""
        address = as_address(index)
        known = [*self._in_variables, *(one.named for file in self.files for one in file.indexes)]
        same = (
            one for one in known if re.sub(r"(?<=://)[^/]*@", "", NAMED.sub("", one)).rstrip("/") == address.rstrip("/")
        )
        return next(same, address)

    def _is_flat(self, index: str) -> bool:
        folder = local_path(as_address(index))
        is_said_to_be = any(one.url == index and one.is_flat for file in self.files for one in file.indexes)
        return is_said_to_be or bool(folder and any(folder.glob("*.whl")))


def local_path(address: str) -> Path | None:
    return Path(url2pathname(urlsplit(address).path)) if address.lower().startswith("file:") else None


@cache
def pip_settings() -> dict[str, str]:
    command, env = [sys.executable, "-m", "pip", "config", "list"], os.environ | {"PYTHONIOENCODING": "utf-8"}
    done = subprocess.run(command, capture_output=True, env=env, encoding="utf-8", errors="replace", check=False)
    found = re.findall(r"(?m)^([\w:]+)\.([\w-]+)=(.*)$", done.stdout)
    order = ("global", "download", "install", ":env:")  # later wins
    return {key: ast.literal_eval(value) for wanted in order for section, key, value in found if section == wanted}


def certificates() -> str:
    """Every certificate that the host names as trusted, and never a key that shares their file."""
    names = [pip_settings().get("cert"), os.environ.get("SSL_CERT_FILE"), os.environ.get("REQUESTS_CA_BUNDLE")]
    text = "".join(Path(name).read_text(errors="replace") for name in names if name and Path(name).is_file())
    blocks = CERTIFICATE.findall(text)
    return "".join(f"{block}\n" for block in dict.fromkeys(blocks))


def proxies() -> dict[str, str]:
    found = {}
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        from_pip = pip_settings().get("proxy") if name.startswith("http") else None
        value = from_pip or os.environ.get(name) or os.environ.get(name.upper())
        if value:
            found[name] = found[name.upper()] = value
    return found


def sources_for(index: str | None, alone: bool = False) -> Sources:
    sources = host_sources()
    return sources if index is None else sources.only(index) if alone else sources.also(index)


def host_sources(with_project: bool = True) -> Sources:
    pip, env = pip_settings(), {**os.environ, **proxies()}
    files = tuple(file for file in settings_files() if with_project or not file.is_the_projects)
    # The first two would put another build in the place of a pinned one.
    for name in ("UV_TORCH_BACKEND", "UV_OVERRIDE", "UV_PROJECT"):
        env.pop(name, None)
    env.setdefault("UV_SYSTEM_CERTS", "1")  # pip trusts the system's store too
    env |= _indexes(env, pip, files)
    for ours, theirs in (("client-cert", "SSL_CLIENT_CERT"), ("trusted-host", "UV_INSECURE_HOST")):
        if ours in pip:
            env.setdefault(theirs, " ".join(pip[ours].split()))
    env |= _network(env, files)
    if trusted := certificates():
        if "SSL_CERT_FILE" not in env:  # pip adds `cert` to the public authorities, and uv would trust it alone
            trusted += "\n".join([*CERTIFICATE.findall(certifi.contents()), ""])
        bundle = cache_folder(PINS) / f"{digest(trusted)}.pem"
        if not bundle.exists() or bundle.read_text() != trusted:
            bundle.write_text(trusted)
        env["SSL_CERT_FILE"] = str(bundle)

    # pip passes over a folder that is not there, and uv would stop.
    links = [
        link for link in map(as_address, pip.get("find-links", "").split()) if (local_path(link) or Path()).exists()
    ]
    links += map(as_address, filter(None, env.pop("UV_FIND_LINKS", "").split(",")))
    for file in (file for file in files if file.is_the_projects):
        links += [*file.links, *(index.url for index in file.indexes if index.is_flat and not index.explicit)]
    arguments = [word for link in links for word in ("--find-links", link)]
    if _forbid_indexes(files) or is_on(pip.get("no-index")):
        arguments.append("--no-index")
    return Sources(env, tuple(arguments), files)


def _forbid_indexes(files: tuple[SettingsFile, ...]) -> bool:
    return next((file.written.no_index for file in files if file.written.no_index is not None), False)


def _indexes(env: dict[str, str], pip: dict[str, str], files: tuple[SettingsFile, ...]) -> dict[str, str]:
    """uv would not find the project's files, since it runs elsewhere, and would put the user's after pip's."""

    def whole(word: str) -> str:
        place = NAMED.sub("", word)
        return word.removesuffix(place) + as_address(place)

    found = {name: " ".join(map(whole, value.split())) for name, value in env.items() if PLACES.fullmatch(name)}
    usable = [one for file in files for one in file.indexes if not one.explicit and not one.is_flat]
    extras = [*found.get("UV_INDEX", "").split(), *(one.named for one in usable if not one.default)]
    extras += map(as_address, pip.get("extra-index-url", "").split())
    if not found.keys() & {"UV_DEFAULT_INDEX", "UV_INDEX_URL"}:
        defaults = [one.named for one in usable if one.default][:1]
        defaults += [as_address(pip["index-url"])] if "index-url" in pip else []
        extras += defaults[1:]  # where pip and uv each name one, neither is passed by
        found |= {"UV_DEFAULT_INDEX": defaults[0]} if defaults else {}
    return found | ({"UV_INDEX": " ".join(extras)} if extras else {})


def _network(env: dict[str, str], files: tuple[SettingsFile, ...]) -> dict[str, str]:
    """How uv's files say to reach an index. As with uv, they outrank the general variables for a proxy."""
    written = [file.written for file in files]
    found = {
        "HTTP_PROXY": next(filter(None, (one.http_proxy for one in written)), ""),
        "HTTPS_PROXY": next(filter(None, (one.https_proxy for one in written)), ""),
        "NO_PROXY": ",".join(host for one in written for host in one.no_proxy),
    }
    found |= {name.lower(): value for name, value in found.items()}
    providers = (env.get("UV_KEYRING_PROVIDER"), *(one.keyring_provider for one in written))
    insecure = (
        *env.get("UV_INSECURE_HOST", "").split(),
        *(host for one in written for host in one.allow_insecure_host),
    )
    found |= {"UV_KEYRING_PROVIDER": next(filter(None, providers), ""), "UV_INSECURE_HOST": " ".join(insecure)}
    return {name: value for name, value in found.items() if value}
