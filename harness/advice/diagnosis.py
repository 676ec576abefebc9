"""What to try after a failed check."""

import re

from harness.domain.result import Check

WRONG = "Do not train on this stack. Try another torch or toolkit version."
BETWEEN_CARDS = (
    "Transfers between cards often fail when the IOMMU is on: boot with iommu=pt, or intel_iommu=off. "
    "`env: {NCCL_P2P_DISABLE: 1}` works round it for DDP, but not for a model split over the cards."
)

# The first pattern found in "check: message" gives the fix.
FIXES = {
    r"^(copy|all-reduce|broadcast|split-generation|ddp)\b.*(corrupt|wrong|hung|repetition|one card)": BETWEEN_CARDS,
    r"^soak: wrong in round": "It was right when cold. Check cooling and power, and undo any overclock.",
    r"cuDNN version incompatibility": "Use `cudnn: bundled`, or a cuDNN no older than torch was compiled against.",
    r"mixture of two copies": "Take the second copy off LD_LIBRARY_PATH, LD_PRELOAD and PYTHONPATH.",
    r"libcudnn.*cannot open": "torch needs the major version of cuDNN that it bundles; use `cudnn: bundled`.",
    r"the cell declares": "Look for a `setup` line, package, `index` or variable that replaces the library.",
    r"no kernel image|invalid device function": "Use a torch build that has code for this card's architecture.",
    r"driver on your system is too old": "Update the driver, or use an older CUDA.",
    r"no NVIDIA driver|No (CUDA|HIP) GPUs": "Check the driver, and that this user and the engine can reach the card.",
    r"is not a (CUDA|ROCm) build|torch_musa'": "Use the card's own toolkit: cuda, rocm or musa.",
    r"No module named": "Add the package to `packages`.",
    r"ran eagerly": "Remove the setting that turns torch.compile off, or `compile`.",
    r"Numpy is not available": "Add `packages: [numpy<2]`.",
    r"time limit": "The log shows where it was waiting. If the device is only slow, raise `timeout`.",
    r"asks for tf32": "Remove `dtype: tf32` for this device.",
    r"\[(tf32|fp16|bf16)\].*(NaN|infinity) in": "Use `dtype: fp32`; if that passes, this precision is broken here.",
    r"off by|should be|should fall|(NaN|infinity) in|did nothing": WRONG,
}

# Failures that the machine causes, whatever the stack.
HOST_TROUBLE = {
    r"No space left on device|Disk quota exceeded": "Free some disk space; `gpumatrix clean` removes our images.",
    r"(?i)out of memory|can't allocate memory|\bMemoryError": "Stop other work on the device, or use --profile quick.",
    r"lib(musa|cuda)\.so[.\d]*: cannot open": "This stack loads only beside its driver: use `run` on the card's host.",
    r"stopped from outside": "Check the free memory and that the engine kept running, then run again.",
    r"busy or unavailable": "Stop the process that holds the card.",
}


def _look_up(table: dict[str, str], message: str) -> str | None:
    return next((fix for pattern, fix in table.items() if re.search(pattern, message)), None)


def fix_for(check: Check) -> str:
    is_the_users = ".py" in check.name
    otherwise = "Read the check's output in the log." if is_the_users else "Try a neighbouring torch or toolkit."
    return _look_up(FIXES, f"{check.name}: {check.message}") or otherwise


def host_trouble(message: str) -> str | None:
    """The fix, if the message blames the machine."""
    return _look_up(HOST_TROUBLE, message)
