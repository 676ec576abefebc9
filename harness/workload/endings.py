"""How a process died, in words."""

from __future__ import annotations

CRASHES = {
    -4: "an illegal instruction",
    -6: "an abort",
    -7: "a bus error",
    -8: "an arithmetic fault",
    -11: "a segmentation fault",
    0xC0000005: "an access violation",  # Windows
}
FROM_OUTSIDE = (-1, -2, -9, -15)


def describe_exit(code: int | None) -> str:
    if code in CRASHES:
        return f"the process died of {CRASHES[code]}"
    if code in FROM_OUTSIDE:
        return f"the process was stopped from outside (signal {-code})"
    return f"the process ended early, with exit code {code}"
