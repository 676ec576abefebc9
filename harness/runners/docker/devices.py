"""Cards as an engine has them: passing them in, and finding them from inside a container."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from docker.errors import APIError
from docker.models.containers import Container
from docker.types import DeviceRequest

from harness.domain.cell import Cell, VendorName
from harness.domain.errors import HostError
from harness.domain.execution import plain
from harness.domain.host import Card, PassThrough
from harness.domain.versions import is_below
from harness.runners.docker.engine import WITHOUT_SELINUX, Engine, engine_error, trouble
from harness.vendors import VENDORS, refuse_without_instances
from harness.vendors.access import closed_files, closed_to_containers, groups_of
from harness.vendors.vendor import NO_CARDS, DeviceFile, Machine

PODMAN_WITH_CDI = "5.4"
BOUNDED = 'said=$(timeout 30 "$@") && printf %.1000000s "$said"'
DESCRIBE = 'for f in $0; do [ -e "$f" ] && echo $(stat -c "%n %g %a" "$f") $([ -r "$f" -a -w "$f" ] && echo +); done; :'
TOOLKIT = "Install the vendor's container toolkit and restart the engine."


def device_options(
    access: PassThrough, runtimes: list[str], is_podman: bool = False, kernel: str = ""
) -> dict[str, Any]:
    """As `setNvidiaGPUs` of moby 20.10 to 29 reads a request, and `cliOpts` of Podman's Docker API, only by CDI."""
    options: dict[str, Any] = {"devices": [f"{file}:{file}:rw" for file in access.device_files]}
    options["group_add"] = list(access.groups)
    if ids := list(access.nvidia_ids):
        # Under WSL2 the toolkit describes one device, `all` (pkg/nvcdi/lib-wsl.go in 1.20). We select inside.
        ids = ["all"] if "microsoft" in kernel.lower() and access.selects_inside else ids
        by_cdi = DeviceRequest(driver="cdi", device_ids=[f"nvidia.com/gpu={one}" for one in ids])
        every = DeviceRequest(count=-1, capabilities=[["gpu"]])
        some = DeviceRequest(device_ids=ids, capabilities=[["gpu"]])
        options["device_requests"] = [by_cdi if is_podman else every if ids == ["all"] else some]
    if access.runtime:
        if access.runtime not in runtimes:
            raise HostError(
                f"The engine has no runtime called {access.runtime}, so it cannot pass the card in.", TOOLKIT
            )
        options["runtime"] = access.runtime
    return options


def options_on(engine: Engine, access: PassThrough) -> dict[str, Any]:
    with trouble("The engine does not describe itself"):
        info = engine.client.info() if access.runtime or access.nvidia_ids else {}
    runtimes, kernel = list(info.get("Runtimes") or {}), str(info.get("KernelVersion"))
    has_cards = access.device_files or access.nvidia_ids or access.runtime
    return device_options(access, runtimes, bool(engine.podman), kernel) | (WITHOUT_SELINUX if has_cards else {})


def variables_inside(cell: Cell, cards: Sequence[Card]) -> dict[str, str]:
    """The cell's own outrank our defaults. Its choice of cards does not: that was meant for the host."""
    vendor = VENDORS[cards[0].vendor]
    access = vendor.pass_through(cards)
    own = {name: value for name, value in cell.settings.env.items() if not name.endswith("_VISIBLE_DEVICES")}
    selection = vendor.select(cards, own, cell.stack.torch) if access.selects_inside else {}
    return {**NO_CARDS, **access.env, **own, **{name: value for name, value in selection.items() if value}}


def is_rootless(engine: Engine) -> bool:
    return "name=rootless" in (engine.client.info().get("SecurityOptions") or ())


@dataclass
class Inside(Machine):
    container: Container

    def output(self, *command: str) -> str:
        code, output = self.container.exec_run(["sh", "-c", BOUNDED, "sh", *command], stderr=False)
        return plain(output.decode(errors="replace")) if code == 0 and isinstance(output, bytes) else ""

    def read(self, path: str) -> str:
        return self.output("cat", path).strip()

    def names(self, folder: str) -> list[str]:
        return self.output("ls", folder).split()

    def kernel(self) -> str:
        return self.output("uname", "-r").strip()

    def device_files(self, *patterns: str) -> list[DeviceFile]:
        said = self.output("sh", "-c", DESCRIBE, " ".join(patterns))
        rows = re.findall(r"(?m)^(/dev/[\w./-]+) (\d+) ([0-7]+)( \+)?$", said)
        return [DeviceFile(path, int(group), int(mode, 8), bool(opens)) for path, group, mode, opens in rows]


@contextmanager
def inside(engine: Engine, image: str, access: PassThrough) -> Iterator[Inside]:
    options = options_on(engine, access)
    with engine.container(image, ["sleep", "600"], environment={**NO_CARDS, **access.env}, **options) as container:
        container.start()
        yield Inside(container)


def _dropped(engine: Engine, vendor: VendorName) -> HostError:
    cause = f"Podman {engine.podman} passed no {VENDORS[vendor].label} card into the container, and gave no error."
    cdi = f"Use Podman {PODMAN_WITH_CDI} or later, after `nvidia-ctk cdi generate`; or Docker; or --runner venv."
    return HostError(cause, cdi if vendor == "nvidia" else "Use Docker, or --runner current.")


def refuse_unreachable(engine: Engine, image: str, cards: Sequence[Card]) -> None:
    """Try a container first where it may not reach the cards. The checks would blame the stack, or not notice.

    Podman ignores a request that it does not know, and a rootless engine cannot hand on the host's groups.
    """
    refuse_without_instances(cards)
    vendor = VENDORS[cards[0].vendor]
    access = vendor.pass_through(cards)
    may_be_dropped = engine.podman and (access.nvidia_ids or access.runtime)
    if vendor.from_inside and (may_be_dropped or access.groups):
        with trouble("The engine could not pass the card in"), inside(engine, image, access) as machine:
            if closed := closed_files(machine, vendor.device_files(cards)):
                raise closed_to_containers(closed, is_rootless(engine))
            if may_be_dropped and len(vendor.from_inside.listed(machine)) < len(cards):
                raise _dropped(engine, cards[0].vendor)


def _listed_inside(engine: Engine, image: str, name: VendorName, access: PassThrough) -> list[Card]:
    """With the groups of their device files. A vendor's tool lists nothing until the container has joined those."""
    vendor = VENDORS[name]
    assert vendor.from_inside
    with inside(engine, image, access) as machine:
        found = vendor.from_inside.listed(machine)
        groups = groups_of(machine, vendor.device_files(found))
        if found or not groups:
            return [replace(card, groups=groups) for card in found]
        closed = closed_files(machine, vendor.device_files([]))
    if closed and access.groups:
        raise closed_to_containers(closed, is_rootless(engine))
    return _listed_inside(engine, image, name, replace(access, groups=groups)) if closed else []


def cards_on(engine: Engine, image: str) -> tuple[list[Card], dict[VendorName, HostError]]:
    """Also the vendors whose cards it may have and cannot show."""
    cards, troubles = [Card("cpu", "cpu")], dict[VendorName, HostError]()
    probes = {name: vendor.from_inside for name, vendor in VENDORS.items() if vendor.from_inside}
    with trouble("Could not look for cards"):
        with inside(engine, image, PassThrough()) as machine:
            loaded = {name for name, probe in probes.items() if machine.names(probe.driver_shows_at)}
        for name, probe in probes.items():
            label, found = VENDORS[name].label, []
            error = HostError(f"Its {label} driver is loaded, but a container finds no card.", TOOLKIT)
            try:
                found = _listed_inside(engine, image, name, probe.access)
            except APIError as refusal:
                error = engine_error(f"It cannot pass {label} cards in", str(refusal.explanation))
            except HostError as refusal:
                error = refusal
            cards += found
            if not found and name == "nvidia" and engine.podman and is_below(engine.podman, PODMAN_WITH_CDI):
                troubles[name] = _dropped(engine, name)
            elif not found and name in loaded:
                troubles[name] = error
    return [replace(card, is_remote=True) for card in cards], troubles
