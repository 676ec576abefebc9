"""Who is using the cache, so that `clean` takes nothing from under a running command.

filelock's reader-writer locks do not fit: one is an SQLite file, unsafe on a cluster's shared file system, and the
other outlives a killed command until its lease ends.
"""

import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import Timeout

from harness.builds.cache import LOCKS, cache_root, lock

# Users come in under this lock, which `clean` holds throughout.
DOOR = "cleaning"


@contextmanager
def using_cache() -> Iterator[None]:
    with ExitStack() as stack:
        with suppress(OSError), lock(DOOR):  # a cache that cannot be written is reported by whatever needs it
            own = lock(f"using-{uuid.uuid4().hex}")
            stack.callback(_forget, Path(own.lock_file))
            stack.enter_context(own)
        yield


@contextmanager
def cache_if_idle() -> Iterator[bool]:
    """Whether nobody is using it. Nobody starts to until the block ends."""
    with ExitStack() as stack:
        with suppress(OSError):  # on a full disk, cleaning matters most
            stack.enter_context(lock(DOOR))
        yield not any(_is_held(file) for file in sorted((cache_root() / LOCKS).glob("using-*.lock")))


def _is_held(file: Path) -> bool:
    try:
        with lock(file.stem).acquire(blocking=False):
            pass
    except (Timeout, PermissionError):
        return True
    _forget(file)  # its command was killed
    return False


def _forget(file: Path) -> None:
    with suppress(OSError):
        file.unlink()
