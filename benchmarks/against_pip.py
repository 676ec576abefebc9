"""Three CUDA images, built by gpumatrix and by one plain `pip install` Dockerfile each. Both start from cold caches.

It needs an engine and 30 GB of disk, and each turn downloads about 20 GB.
"""

import argparse
import os
import shutil
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import pip
from turns import GPUMATRIX, ratios, seconds, show

from harness.builds.cache import SCRATCH, cache_folder
from harness.builds.sources import certificates, pip_settings, proxies
from harness.builds.wheels import WORKLOAD
from harness.domain.cell import Cell, Device, Settings, Stack
from harness.domain.errors import HostError
from harness.domain.execution import Log
from harness.domain.progress import Progress
from harness.runners.docker.engine import Engine
from harness.runners.docker.runner import DockerRunner

TORCH, CUDA, CUDNNS, FURTHER = "2.8.0", "12.8", ("9.10", "9.29", "9.1"), "9.8"
# The host's pip is copied in, since a base may have none. torch pins its cuDNN, so another takes a second command.
PLAIN = """
FROM {base}
COPY . /opt/tools
ARG PIP_INDEX_URL
ARG PIP_CERT
RUN python3 -m venv --without-pip /opt/venv && export PYTHONPATH=/opt/tools \\
    && /opt/venv/bin/python -m pip install --no-cache-dir torch=={torch} numpy {packages} \\
    && /opt/venv/bin/python -m pip install --no-cache-dir --no-deps 'nvidia-cudnn-cu12=={cudnn}.*'
"""


def gigabytes(engine: Engine) -> float:
    return float(engine.client.df()["LayersSize"]) / 1e9


def plain(engine: Engine, base: str, cudnn: str, folder: Path) -> tuple[float, float]:
    """Its seconds, and what it adds to the base."""
    shutil.copytree(pip.__path__[0], folder / "pip", dirs_exist_ok=True)
    (folder / "certificates.pem").write_text(certificates())
    packages = " ".join(f"'{name}'" for name in WORKLOAD if name != "pip")
    (folder / "Dockerfile").write_text(PLAIN.format(base=base, torch=TORCH, packages=packages, cudnn=cudnn))
    settings = proxies() | ({"PIP_CERT": "/opt/tools/certificates.pem"} if certificates() else {})
    settings |= {"PIP_INDEX_URL": pip_settings()["index-url"]} if "index-url" in pip_settings() else {}
    before, start = gigabytes(engine), time.perf_counter()
    image, _ = engine.client.images.build(
        path=str(folder), nocache=True, forcerm=True, network_mode="host", buildargs=settings
    )
    found = time.perf_counter() - start, gigabytes(engine) - before
    image.remove()
    return found


def ours(engine: Engine, base: str, folder: Path) -> tuple[float, float, float]:
    """Seconds and gigabytes for the three, and seconds for one more. Each time includes the cells' checks."""
    env = os.environ | {"GPUMATRIX_CACHE": str(folder / "cache")}
    build = [GPUMATRIX, "build", "--torch", TORCH, "--cuda", CUDA, "--runner", "docker", "--base-image", base]
    try:
        before = gigabytes(engine)
        # 9.1 builds, and then fails its check: this torch refuses it.
        three = seconds(*build, "--force", *(f"--cudnn={one}" for one in CUDNNS), codes=[1], env=env, cwd=folder)
        size, logs = gigabytes(engine) - before, [path.read_text() for path in folder.glob("reports/results/*.log")]
        steps = [sum(f"building the {layer} layer" in log for log in logs) for layer in ("torch", "cudnn")]
        if steps != [1, len(CUDNNS)] or not all("[check] libraries" in log for log in logs):
            sys.exit("The build failed, or the engine already had these layers: run `gpumatrix clean` first.")
        return three, size, seconds(*build, "--cudnn", FURTHER, env=env, cwd=folder)
    finally:
        seconds(GPUMATRIX, "clean", "--downloads", env=env)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=2)
    turns, found = parser.parse_args().turns, defaultdict[str, list[float]](list)
    try:
        runner = DockerRunner(offline=False)
    except HostError as error:
        print(f"The builds WERE NOT MEASURED. {error.cause}")
        return
    cell = Cell(Device("any", "nvidia"), Stack("3.11", TORCH, "cuda", CUDA), Settings(), python_is_default=True)
    engine, base = runner.engine, runner.bases.for_cell(cell, Log(Progress()))[1].name
    base_size = engine.client.images.get(base).attrs["Size"] / 1e9
    for turn in range(1, turns + 1):
        with tempfile.TemporaryDirectory(dir=cache_folder(SCRATCH)) as folder:
            three, size, further = ours(engine, base, Path(folder))
        print(f"turn {turn}: ours {three:.0f} s, and {further:.0f} s for one more", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            times, sizes = zip(*(plain(engine, base, cudnn, Path(folder)) for cudnn in CUDNNS), strict=True)
        print(f"turn {turn}: plain {' + '.join(f'{one:.0f}' for one in times)} s", flush=True)
        figures = {"ours": three, "further": further, "plain": sum(times), "plain cell": sum(times) / len(times)}
        for name, value in (figures | {"size": base_size + size, "plain size": base_size + sum(sizes)}).items():
            found[name].append(value)
    show("three cells", ratios(found["plain"], found["ours"]), "x faster", least=4)
    show("a further cuDNN", ratios(found["plain cell"], found["further"]), "x faster", least=8)
    show("our images, with the base", found["size"], "GB", most=9)
    show("the plain images, with the base", found["plain size"], "GB")


if __name__ == "__main__":
    main()
