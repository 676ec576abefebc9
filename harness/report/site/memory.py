"""What the last render of a site learnt, so that the next does only what is new. It lives in the cache."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

from pydantic import BaseModel

from harness.builds.cache import SITES, cache_folder, digest, lock
from harness.domain.errors import HostError
from harness.report.site.folder import put, stamp
from harness.report.site.table import Entry

PACKAGE = Path(__file__).resolve().parent.parent.parent
OF_THE_CODE = ("domain", "matrix", "results", "report")


class Rendered(BaseModel):
    inputs: str
    entry: Entry
    outputs: dict[str, tuple[str, str]]  # each file's stamp and fingerprint
    pieces: dict[str, tuple[str, str]] = {}  # its text in the files of all the cells, after what else that depends on


class Memory(BaseModel):
    code: str = ""
    files: dict[str, tuple[str, str]] = {}  # each result's stamp and cell
    cells: dict[str, Rendered] = {}
    charts: dict[str, str] = {}


def _code() -> str:
    files = sorted(path for part in OF_THE_CODE for path in (PACKAGE / part).rglob("*.*") if path.suffix != ".pyc")
    return digest([stamp(path) for path in files], [version(name) for name in ("matplotlib", "jinja2", "pydantic")])


@contextmanager
def remembering(out: Path) -> Iterator[tuple[Memory, Memory]]:
    """The old and the new. Two renders of one site take turns. Without a cache, all is done afresh."""
    name, new = f"site-{digest(str(out.resolve()))}", Memory(code=_code())
    old, file = Memory(), None
    with ExitStack() as held:
        with suppress(OSError, ValueError):
            held.enter_context(lock(name))
            file = cache_folder(SITES) / f"{name}.json"
            old = Memory.model_validate_json(file.read_bytes())
        yield old if old.code == new.code else Memory(), new
        if file:
            with suppress(HostError):
                put(file, new.model_dump_json())
