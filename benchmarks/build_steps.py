"""The host's part in building the first image of against_pip.py, step by step and from a cold cache.

It needs no engine, downloads about 4 GB, and takes 8 GB of disk.
"""

import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from harness.envs.cache import SCRATCH, cache_folder, scratch_folder
from harness.envs.docker.recipe import COMPILE, LINKED, make_recipe
from harness.envs.docker.streams import files_under, pack
from harness.envs.uv import THIS_PYTHON, Platform
from harness.envs.wheelhouse import Wheelhouse
from harness.model.cell import Cell, Device, Settings, Stack
from harness.model.progress import Log, Progress

WAITED: dict[str, float] = {}
COMPUTED: dict[str, float] = {}


@contextmanager
def step(name: str) -> Iterator[None]:
    start = time.perf_counter()
    used = sum(os.times()[:4])
    yield
    WAITED[name] = WAITED.get(name, 0) + time.perf_counter() - start
    COMPUTED[name] = COMPUTED.get(name, 0) + sum(os.times()[:4]) - used


def main() -> None:
    cell = Cell(Device("any", "nvidia"), Stack(THIS_PYTHON, "2.8.0", "cuda", "12.8"), Settings())
    wheelhouse = Wheelhouse(Platform(THIS_PYTHON), False, Log(Progress()))
    sizes = Counter[str]()
    with step("resolving"):
        recipe = make_recipe(cell, "base", False, wheelhouse, False)
    for layer in recipe.layers:
        if layer.name == LINKED:
            with step("reading what the wheels link to"):
                recipe.with_prerequisites(layer)
        if not layer.pins:
            continue
        with step("downloading, hashing and unpacking"):
            wheelhouse.fetch(layer.name, layer.pins, recipe.index)()
        with scratch_folder() as folder:
            with step("linking the layer's files"):
                recipe.stage(layer, folder)
            if COMPILE in layer.instructions:
                with step("compiling bytecode"):
                    recipe.compile_on_host(layer, folder, sys.executable)
            with step("making the tar stream"):
                sizes[layer.name] = sum(map(len, pack(files_under(folder / layer.name))))
    for name, seconds in WAITED.items():
        print(f"{name}: {seconds:.1f} s, and {COMPUTED[name]:.1f} s of CPU time")
    print("for the engine to store:", ", ".join(f"{name} {size / 1e9:.2f} GB" for name, size in sizes.items()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=cache_folder(SCRATCH)) as cache:
        os.environ["GPUMATRIX_CACHE"] = cache
        main()
