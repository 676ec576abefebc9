"""Bytecode for an image's wheels, compiled on the host once a wheel. The checks' read-only root cannot keep any."""

import csv
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness.builds.cache import BYTECODE, SCRATCH, cache_folder, digest, lock
from harness.domain.crew import stoppable
from harness.domain.errors import HostError

NEVER_IMPORTED = "/(tests|testing/_internal|pip|setuptools)/"
SCRIPTS = r"^/(bin|\.\.)/"  # a RECORD lists them, but they do not stay among the packages


def add_bytecode(site: Path, place: str, python: str) -> None:
    """Put it beside the sources in `site`, which the image has at `place`."""
    for record in sorted(site.glob("*.dist-info/RECORD")):
        listing = record.read_text(encoding="utf-8")
        kept = cache_folder(BYTECODE) / f"{record.parent.stem}-{digest(listing, place)}"
        with lock(f"bytecode-{kept.name}"):
            if not kept.exists():
                _compile(site, [row[0] for row in csv.reader(listing.splitlines()) if row], place, python, kept)
        # Linked into uv's cache, a wheel's own bytecode must not be written over.
        shutil.copytree(kept, site, dirs_exist_ok=True, copy_function=_copy_if_absent)


def _copy_if_absent(source: str, target: str) -> None:
    if not Path(target).exists():
        shutil.copyfile(source, target)


def _compile(site: Path, names: list[str], place: str, python: str, kept: Path) -> None:
    sources = [
        name for name in names if name.endswith(".py") and not re.search(rf"{NEVER_IMPORTED}|{SCRIPTS}", f"/{name}")
    ]
    with tempfile.TemporaryDirectory(dir=cache_folder(SCRATCH)) as scratch:
        folder = Path(scratch, "wheel")
        folder.mkdir()
        for name in sources:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(site / name, folder / name)
        # By hash, since an image does not keep the files' times. Checked, so that a `setup` line may patch a source.
        command = [python, "-IS", "-m", "compileall", "-q", "--invalidation-mode=checked-hash", "-d", place]
        command += ["-j0" if len(sources) > 500 else "-j1", str(folder)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as run, stoppable(run.kill):
            said = run.communicate()[0].decode(errors="replace")
        # Exit code 1 alone is no fault: some wheels hold files for other Pythons.
        if run.returncode not in (0, 1) or re.search(r"(?m)^OSError", said):
            raise HostError(f"Could not compile {kept.name}: {said[-300:]}", "Check the free disk space.")
        for name in sources:
            (folder / name).unlink()
        folder.rename(kept)
