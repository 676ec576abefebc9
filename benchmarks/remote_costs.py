"""What one real CUDA image and one cell cost a remote engine, in time, traffic and disk. It needs root.

The engines and the registry are on loopback, whose counter gives the traffic, so run nothing else meanwhile.
"""

import importlib
import os
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from turns import GPUMATRIX, seconds

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
lab: Any = importlib.import_module("lab")
STACK = ("--device", "cpu", "--cuda", "12.8", "--torch", "2.8.0")
RUN = ("run", "--hosts", "--profile", "quick", *STACK)


def sent() -> int:
    return int(Path("/sys/class/net/lo/statistics/tx_bytes").read_text())


def size(folder: str) -> int:
    files = {status.st_ino: status.st_size for path in Path(folder).rglob("*") if (status := path.lstat())}
    return sum(files.values())


def measure(what: str, engine: Any, *words: str) -> None:
    traffic, disk = sent(), engine.client.df()["LayersSize"]
    time = seconds(GPUMATRIX, *words)
    traffic, disk = sent() - traffic, engine.client.df()["LayersSize"] - disk
    print(f"{what}: {time:.0f} s, {traffic / 1e6:,.1f} MB sent, {disk / 1e6:,.0f} MB more in images", flush=True)


def main() -> None:
    with lab.short_folder() as folder, lab.sshd(folder), ExitStack() as stack:
        os.chdir(stack.enter_context(tempfile.TemporaryDirectory()))
        engines = lab.Engines(folder)
        for engine in (engines.near, engines.far):
            stack.callback(engine.stop)
            engine.start()
            lab.load_base(engine.client)
        registry = stack.enter_context(lab.serving_registry(Path.cwd())) + "/stacks"
        os.environ |= {"PATH": f"{folder}/bin:{os.environ['PATH']}", "GPUMATRIX_CACHE": str(Path("cache").absolute())}

        Path("matrix.yaml").write_text(f"base: {lab.BASE}\nhosts: '{engines.by_ssh}'")
        measure("A first image over ssh, from an empty cache, and a cell", engines.far, *RUN)
        print(
            f"The cache: {size('cache') / 1e6:,.0f} MB; a result with its log: {size('reports/results') / 1e3:.0f} kB"
        )
        measure("A cell whose image is there", engines.far, *RUN)
        # A CUDA image that has run only on the CPU is not verified.
        measure("Pushing that image", engines.far, "push", "--hosts", "--unverified", "--registry", registry, *STACK)
        measure("A further cuDNN, and a cell", engines.far, *RUN, "--cudnn", "9.29")
        Path("matrix.yaml").write_text(f"base: {lab.BASE}\nhosts: [{engines.by_tls}]")
        measure("Pulling the first image, and a cell", engines.near, *RUN, "--registry", registry)


if __name__ == "__main__":
    main()
