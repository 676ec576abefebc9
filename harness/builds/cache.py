"""Where downloads and environments are kept."""

import hashlib
import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from platformdirs import user_cache_path

from harness.domain.crew import stoppable

if TYPE_CHECKING:  # slow to import, and `plan` only reads the cache
    from filelock import FileLock

OURS = ".gpumatrix"  # marks a folder that we made: GPUMATRIX_CACHE may point at one that holds other things
ENVIRONMENTS, SCRATCH, TOKENS = "environments", "scratch", "tokens"
WHEELS, BYTECODE, PINS, WEIGHTS, MODELS = "wheels", "bytecode", "pins", "weights", "models"
LOCKS, ADDRESSES, SITES, JOBS = "locks", "addresses", "sites", "jobs"


def cache_root() -> Path:
    return Path(os.environ.get("GPUMATRIX_CACHE") or user_cache_path("gpumatrix", appauthor=False)).absolute()


def cache_folder(name: str) -> Path:
    folder = cache_root() / name
    if not folder.exists():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / OURS).touch()
    return folder


def lock(name: str) -> "FileLock":
    """Held across processes, and released by the system when one dies."""
    from filelock import FileLock

    return FileLock(cache_folder(LOCKS) / f"{name}.lock")


@contextmanager
def patient_lock(name: str) -> Iterator[None]:
    """For a crew's thread, which must give up waiting when the crew is stopped."""
    from filelock import Timeout

    held, is_stopped = lock(name), threading.Event()
    with stoppable(is_stopped.set):
        while not held.is_locked:
            if is_stopped.is_set():
                raise KeyboardInterrupt
            with suppress(Timeout):
                held.acquire(timeout=0.2)
    try:
        yield
    finally:
        held.release()


def digest(*content: object) -> str:
    """A short name for JSON-able content."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]
