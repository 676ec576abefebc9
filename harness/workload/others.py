"""What else used the processors while something was timed on them."""

from __future__ import annotations

import os
import sys
import time
from pathlib import Path

NOTICEABLE = 0.1  # of the processors' time


def _others_seconds() -> float:
    """Per processor that we may use. What a hypervisor took for other machines counts too."""
    if sys.platform != "linux" or not os.access("/proc/stat", os.R_OK):
        return 0
    ours = {f"cpu{number}" for number in os.sched_getaffinity(0)}
    rows = [row for row in map(str.split, Path("/proc/stat").read_text().splitlines()) if row and row[0] in ours]
    ticks = sum(int(value) for row in rows for value in row[1:4] + row[8:9])  # user, nice, system; stolen
    return (ticks / os.sysconf("SC_CLK_TCK") - sum(os.times()[:4])) / len(ours)  # less ours and our children's


class OtherWork:
    """Since it was made."""

    def __init__(self) -> None:
        self.start, self.seconds = time.monotonic(), _others_seconds()

    def facts(self) -> dict[str, object]:
        # Over a second at least, since the system counts in hundredths of one.
        share = (_others_seconds() - self.seconds) / max(1, time.monotonic() - self.start)
        said = f"other work took {share:.0%} of the processors' time"
        return {"other_use": said, "other_share": share} if share > NOTICEABLE else {}
