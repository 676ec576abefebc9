"""How statuses and figures read, on the page and in the terminal."""

from dataclasses import dataclass

from harness.domain.result import Status

LIBRARIES = {"python": "Python", "torch": "torch", "cuda": "CUDA", "cudnn": "cuDNN", "rocm": "ROCm", "musa": "MUSA"}


@dataclass(frozen=True)
class Look:
    sign: str
    colour: str  # in the terminal
    meaning: str


STATUSES: dict[Status, Look] = {
    "pass": Look("✓", "green", "Measured: ran on this device, and every check passed."),
    "workaround": Look("✓*", "green", "Measured: passed with the recorded workaround."),
    "partial": Look("◐", "yellow", "Measured: passed, but a further feature of the stack is broken."),
    "fail": Look("✗", "red", "Measured: the stack does not install or load, or crashes, hangs or is wrong."),
    "built": Look("□", "cyan", "Installs and loads the declared libraries. Not run on the device."),
    "incompatible": Look("⊘", "magenta", "Predicted, not run: ruled out by a cited fact."),
    "untested": Look("?", "dim", "Unknown: the host had no such device."),
    "error": Look("!", "yellow", "Unknown: trouble with the engine, an index, the network or the disk."),
}


def rate(tokens_per_second: float) -> str:
    return f"{tokens_per_second:,.0f}" if tokens_per_second >= 100 else f"{tokens_per_second:.1f}"
