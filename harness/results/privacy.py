"""Keep credentials and the user's home folder out of what is stored."""

import os
import re
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from harness.builds.cache import cache_root, digest, lock

SECRET_NAME = re.compile(r"(?i)(^|_)(TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|AUTH|(API|ACCESS|PRIVATE)?KEY)(_|$)")
HIDDEN = "***"
SHORTEST_SECRET = 6  # hiding every "1" or "true" would ruin a log


def public_env(env: Mapping[str, str]) -> dict[str, str]:
    return {name: HIDDEN if SECRET_NAME.search(name) else value for name, value in env.items()}


def scrub(text: str, env: Mapping[str, str]) -> str:
    for name, value in (*os.environ.items(), *env.items()):
        if len(value) >= SHORTEST_SECRET and SECRET_NAME.search(name):
            text = text.replace(value, HIDDEN)
    text = re.sub(r"(?<=://)[^/\s]{1,2000}@", f"{HIDDEN}@", text)
    home = str(Path.home())
    return re.sub(rf"(?<![\w/.]){re.escape(home)}(?=[/\\])", "~", text) if len(home) > 1 else text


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
