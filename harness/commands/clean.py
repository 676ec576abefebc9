"""`clean` removes what gpumatrix has built and cached, and never a result."""

import shutil
import stat
from pathlib import Path

from harness.commands.options import Options, load_flags
from harness.envs import cache
from harness.envs.docker.hosts import connect_hosts
from harness.envs.docker.removal import clean_engine
from harness.envs.runners import RUNNERS, runner_class
from harness.matrix.load import load
from harness.model.errors import HostError
from harness.model.progress import Progress


def clean(
    *, downloads: bool = False, dry_run: bool = False, hosts_of: Path | None = None, progress: Progress | None = None
) -> list[str]:
    """Remove the containers, images, volumes, environments and tokenized texts that gpumatrix made.

    With `downloads`, remove the wheels, the weights and Apptainer's base images too.
    With `hosts_of`, a matrix file, remove only what is on its hosts. Return a line for each thing removed.
    """
    progress = progress or Progress()
    if hosts_of:
        hosts = connect_hosts(load(load_flags(Options(file=hosts_of))), False, progress, with_cards=False)
        engines = {host.remote.name: host.runner.engine for host in hosts if host.runner}
        return [f"{item} on {name}" for name, one in engines.items() for item in clean_engine(one, dry_run)]
    with cache.cache_if_idle() as is_idle:
        if is_idle or dry_run:
            here = [name for name, entry in RUNNERS.items() if not entry.is_for_pods]
            built = [line for name in here for line in runner_class(name).clean(dry_run, progress)]
            return built + _clean_cache(downloads, dry_run)
    raise HostError(
        "Another gpumatrix command is using the cache, so nothing was removed.", "Run it again when that ends."
    )


def _clean_cache(downloads: bool, dry_run: bool) -> list[str]:
    names = [cache.SCRATCH, cache.TOKENS, cache.SITES, cache.SOURCES, cache.TOOLS]
    if downloads:
        names += [cache.WHEELS, cache.BYTECODE, cache.PINS, cache.TOOLCHAINS, cache.WEIGHTS, cache.MODELS, cache.BASES]
    removed = []
    for name in names:
        folder = cache.cache_root() / name
        if (folder / cache.OURS).exists() and len(list(folder.iterdir())) > 1:
            removed.append(f"folder {folder}")
            if not dry_run:
                _remove(folder)
    return removed


def _remove(folder: Path) -> None:
    for path in folder.iterdir():
        if path.is_file() and not path.is_symlink():
            path.chmod(stat.S_IWRITE)  # Windows will not delete the read-only weights
    shutil.rmtree(folder)
