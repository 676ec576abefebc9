"""Run the workload as a process on this host: what the venv and current runners share."""

import codecs
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from harness.builds.cache import SCRATCH, cache_folder
from harness.domain.cell import Cell
from harness.domain.crew import stoppable
from harness.domain.errors import HostError
from harness.domain.execution import EVENTS_LIMIT_BYTES, Execution, Log
from harness.domain.files import open_plain
from harness.domain.host import Card
from harness.runners.launch import COMMAND, GRACE_SECONDS, WORKLOAD_ENV, Launch
from harness.runners.tether import Tether
from harness.vendors import VENDORS, refuse_closed_files, refuse_without_instances

# Exported in a shell, these would change a cell's answer without showing in its result.
STEERING = (
    *("HSA_OVERRIDE", "TORCH", "PYTORCH_", "CUDNN_", "CUBLAS", "MIOPEN_", "ROCBLAS_", "NVIDIA_TF32"),
    *("NCCL_", "RCCL_", "MCCL_", "HSA_FORCE", "HSA_ENABLE", "HIPBLASLT_", "TF_XLA", "TF_FORCE", "XLA_"),
)
# These are passed on, since they suit a process to its machine. They change its speed, so a result records them.
TUNING = (
    *("OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_", "DNNL_", "ONEDNN_", "ATEN_", "MALLOC_"),
    *("CUDA_LAUNCH_", "CUDA_MODULE_", "CUDA_DEVICE_MAX_", "HIP_LAUNCH_", "AMD_SERIALIZE_"),
)


def tuning(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in sorted(variables.items()) if name.startswith(TUNING)}


def refuse_settings(runner: str, cell: Cell, *names: str) -> None:
    used = " and ".join(f"`{name}`" for name in names if getattr(cell.settings, name))
    if used:
        raise HostError(
            f"The {runner} runner cannot honour {used}: it builds no image.",
            f"Use --runner docker on a machine with an engine, or remove {used} from this cell.",
        )


def cell_variables(inherited: Mapping[str, str], cell: Cell, cards: Sequence[Card], log: Log) -> dict[str, str]:
    own = cell.settings.env
    if cards:
        refuse_without_instances(cards)
        refuse_closed_files(cards[0].vendor, cards)
    selection = VENDORS[cards[0].vendor].select(cards, own, cell.stack.torch) if cards else {}
    unrecorded = sorted(name for name in inherited if name.startswith(STEERING) and name not in (*own, "TORCH_HOME"))
    if unrecorded:
        log.remark(f"Not passed on: {', '.join(unrecorded)}. Set them under `env`, so that the result records them.")
    merged = {**inherited, **dict.fromkeys(unrecorded), **own, **selection}
    return {name: value for name, value in merged.items() if value is not None}


def _runnable_folder() -> Path | None:
    """None for the usual temporary one. Compiled kernels are loaded from it, which a noexec mount forbids."""
    is_noexec = sys.platform == "linux" and os.statvfs(tempfile.gettempdir()).f_flag & os.ST_NOEXEC
    return cache_folder(SCRATCH) if is_noexec else None


def execute_locally(python: str, inherited: Mapping[str, str], launch: Launch, log: Log) -> Execution:
    env = cell_variables(inherited, launch.cell, launch.cards, log) | WORKLOAD_ENV
    timeout = launch.seconds
    with tempfile.TemporaryDirectory(prefix="gpumatrix-", dir=_runnable_folder(), ignore_cleanup_errors=True) as name:
        folder = Path(name)
        # The home folder may be read-only, and what an earlier run compiled could hide a broken compiler.
        env.setdefault("TRITON_CACHE_DIR", str(folder / "triton-cache"))
        for relative, content in launch.files(str(launch.weights) if launch.weights else None, env).items():
            (folder / relative).parent.mkdir(parents=True, exist_ok=True)
            (folder / relative).write_bytes(content)
        start = time.monotonic()
        code = run_logged([python, *COMMAND], log, timeout + GRACE_SECONDS, cwd=folder, env=env)
        events = b""
        with suppress(OSError), open_plain(folder / "events.jsonl") as file:
            events = file.read(EVENTS_LIMIT_BYTES)
        return Execution(code, time.monotonic() - start >= timeout, events.decode(errors="replace"))


def run_logged(command: list[str], log: Log, limit: float, cwd: Path, env: Mapping[str, str]) -> int:
    """The exit code, as a shell would give it. Whatever the command started ends with it."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}

    def forward() -> None:
        assert process.stdout
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        with process.stdout as output:
            while chunk := output.read(65536):
                log.write(decoder.decode(chunk))

    reader = threading.Thread(target=forward, daemon=True)
    try:
        with Tether() as tether:
            process = tether.start(command, cwd=cwd, env=env, bufsize=0, start_new_session=True, **pipes)
            reader.start()
            with stoppable(tether.end), suppress(subprocess.TimeoutExpired):
                process.wait(limit)
    finally:
        if reader.is_alive():
            reader.join(GRACE_SECONDS)
    return exit_code(process)


def exit_code(process: subprocess.Popen[bytes]) -> int:
    code = -9 if process.returncode is None else process.returncode
    return 128 - code if code < 0 else code
