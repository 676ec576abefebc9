"""What `doctor` asks of the engine. It starts and removes nothing."""

import shutil

from harness.domain.checkup import EngineFacts
from harness.domain.errors import HostError
from harness.domain.versions import is_below
from harness.runners.docker.devices import PODMAN_WITH_CDI
from harness.runners.docker.engine import Engine, images_folder_of, trouble
from harness.vendors.vendor import on_host


def survey() -> EngineFacts:
    try:
        engine = Engine()
        engine.client.api.timeout = 15
        with trouble("The engine does not describe itself"):
            info = engine.client.info()
    except HostError as error:
        return EngineFacts(trouble=error.cause)
    runtimes, is_desktop = info.get("Runtimes") or {}, "Docker Desktop" in info.get("OperatingSystem", "")
    # --gpus needs no runtime of its own, only the toolkit's hook.
    has_nvidia = "nvidia" in runtimes or bool(shutil.which("nvidia-container-runtime-hook"))
    if "BuildahVersion" in info:  # Podman, which is asked by CDI alone
        described = any(file for folder in ("etc/cdi", "run/cdi") for file in on_host(folder).glob("*nvidia*"))
        has_nvidia = described and not is_below(str(info.get("ServerVersion")), PODMAN_WITH_CDI)
    return EngineFacts(
        version=str(info.get("ServerVersion")),
        gpu_runtimes=["nvidia"] * has_nvidia + ["musa"] * ("mthreads" in runtimes),
        folder=images_folder_of(info),
        is_desktop=is_desktop,
    )
