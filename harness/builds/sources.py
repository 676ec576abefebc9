"""The host's pip settings, restated for uv, which reads only its own."""

import ast
import os
import re
import subprocess
import sys
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import certifi

from harness.builds.cache import PINS, cache_folder, digest

CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", re.DOTALL)


@dataclass(frozen=True)
class Sources:
    env: dict[str, str] = field(default_factory=dict)  # addresses go here, out of the process list
    arguments: tuple[str, ...] = ()

    def also(self, index: str) -> "Sources":
        """With this index, or folder of wheels, ahead of the others."""
        if _is_wheel_folder(index):
            return replace(self, arguments=("--find-links", _as_address(index), *self.arguments))
        indexes = f"{_as_address(index)} {self.env.get('UV_INDEX', '')}".strip()
        return replace(self, env=self.env | {"UV_INDEX": indexes})

    @property
    def indexes(self) -> list[str]:
        values = [value for name, value in self.env.items() if re.fullmatch(r"UV_(\w+_)?INDEX(_URL)?", name)]
        return [word for value in values for word in value.split()]

    def names(self, index: str) -> bool:
        return _as_address(index).rstrip("/") in {address.rstrip("/") for address in (*self.indexes, *self.arguments)}

    def only(self, index: str) -> "Sources":
        """This index alone, still through the host's proxy and certificates."""
        env = {name: value for name, value in self.env.items() if not re.match(r"UV_.*(INDEX|LINKS)", name)}
        if _is_wheel_folder(index):
            return Sources(env, ("--no-config", "--no-index", "--find-links", _as_address(index)))
        return Sources(env | {"UV_DEFAULT_INDEX": _as_address(index)}, ("--no-config",))  # uv.toml may name more


def _is_wheel_folder(index: str) -> bool:
    return "://" not in index and any(Path(index).glob("*.whl"))


def _as_address(index: str) -> str:
    return index if "://" in index else Path(index).absolute().as_uri()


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


def host_sources() -> Sources:
    pip, env = pip_settings(), {**os.environ, **proxies()}
    for name in ("UV_TORCH_BACKEND", "UV_OVERRIDE"):  # these would put another build in the place of a pinned one
        env.pop(name, None)
    env.setdefault("UV_SYSTEM_CERTS", "1")  # pip trusts the system's store too
    if "index-url" in pip and "UV_INDEX_URL" not in env:
        env.setdefault("UV_DEFAULT_INDEX", _as_address(pip["index-url"]))
    extras = [*env.get("UV_INDEX", "").split(), *map(_as_address, pip.get("extra-index-url", "").split())]
    if extras:
        env["UV_INDEX"] = " ".join(extras)
    for ours, theirs in (("client-cert", "SSL_CLIENT_CERT"), ("trusted-host", "UV_INSECURE_HOST")):
        if ours in pip:
            env.setdefault(theirs, " ".join(pip[ours].split()))
    if trusted := certificates():
        if "SSL_CERT_FILE" not in env:  # pip adds `cert` to the public authorities, and uv would trust it alone
            trusted += "\n".join([*CERTIFICATE.findall(certifi.contents()), ""])
        bundle = cache_folder(PINS) / f"{digest(trusted)}.pem"
        if not bundle.exists() or bundle.read_text() != trusted:
            bundle.write_text(trusted)
        env["SSL_CERT_FILE"] = str(bundle)

    # pip passes over a folder that is not there, and uv would stop.
    links = [link for link in pip.get("find-links", "").split() if "://" in link or Path(link).exists()]
    links += filter(None, env.pop("UV_FIND_LINKS", "").split(","))
    arguments = [word for link in links for word in ("--find-links", _as_address(link))]
    if pip.get("no-index", "").lower() in ("1", "true", "yes", "on"):
        arguments.append("--no-index")
    return Sources(env, tuple(arguments))
