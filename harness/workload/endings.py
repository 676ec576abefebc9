"""How a process died, in words."""

from __future__ import annotations

CRASHES = {
    -4: "an illegal instruction",
    -6: "an abort",
    -7: "a bus error",
    -8: "an arithmetic fault",
    -11: "a segmentation fault",
    0xC0000005: "an access violation",  # this and the next are Windows'
    0xC000001D: "an illegal instruction",
    0xC0000409: "an abort",
}
FROM_OUTSIDE = {-1: 1, -2: 2, -9: 9, -15: 15, 0xC000013A: 2}  # to the signal; the last is Ctrl-C on Windows


def describe_exit(code: int | None) -> str:
    if code in CRASHES:
        return f"the process died of {CRASHES[code]}"
    if code in FROM_OUTSIDE:
        return f"the process was stopped from outside (signal {FROM_OUTSIDE[code]})"
    return f"the process ended early, with exit code {code}"
