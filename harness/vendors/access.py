"""Whether a process may open the cards' device files. If it may not, torch just finds no card, and looks broken."""

from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

from harness.domain.errors import HostError
from harness.vendors.vendor import DeviceFile, Machine, on_host


def closed_files(machine: Machine, patterns: Sequence[str]) -> list[DeviceFile]:
    """Of a pattern's files one must open: a cgroup may close those of other people's cards."""
    found = machine.device_files(*patterns)
    matches = ([file for file in found if fnmatchcase(file.path, pattern)] for pattern in patterns)
    return [file for files in matches if not any(one.can_open for one in files) for file in files]


def groups_of(machine: Machine, patterns: Sequence[str]) -> tuple[str, ...]:
    """Those that a container's user must join. By number, since the image may have no group called render."""
    return tuple(sorted({str(file.group) for file in machine.device_files(*patterns) if not file.is_public}))


def closed_to_this_user(files: Sequence[DeviceFile]) -> HostError:
    groups = set[str]()
    for file in files:
        with suppress(KeyError, OSError):  # a group without a name
            groups.add(on_host(file.path).group())
    groups.discard("root")
    cause, names = f"This user may not open {_listed(files)}.", ",".join(sorted(groups))
    return HostError(cause, f"Run `sudo usermod -aG {names} $USER` and log in again." if names else _opening(files))


def closed_to_containers(files: Sequence[DeviceFile], is_rootless: bool) -> HostError:
    why = ": a rootless engine cannot hand on the host's groups" if is_rootless else ", even in its group"
    return HostError(f"A container may not open {_listed(files)}{why}.", f"{_opening(files)} Or use --runner venv.")


def _listed(files: Sequence[DeviceFile]) -> str:
    return " or ".join(file.path for file in files)


def _opening(files: Sequence[DeviceFile]) -> str:
    paths = " ".join(file.path for file in files)
    # NVIDIA's libraries set the mode back to this parameter's (src/nvidia-modprobe-utils.c in libnvidia-container).
    lasting = "the nvidia module's NVreg_DeviceFileMode=0666" if "nvidia" in paths else 'a udev rule with MODE="0666"'
    return f"Run `sudo chmod 666 {paths}`, which opens the card to every user; {lasting} makes that last."
