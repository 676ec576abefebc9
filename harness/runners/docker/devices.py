"""Cards as an engine has them: passing them in, and finding them from inside a container."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from docker.errors import APIError
from docker.models.containers import Container
from docker.types import DeviceRequest

from harness.domain.cell import VendorName
from harness.domain.errors import HostError
from harness.domain.execution import plain
from harness.domain.host import Card, PassThrough
from harness.domain.versions import is_below
from harness.runners.docker.engine import WITHOUT_SELINUX, Engine, engine_error, trouble
from harness.vendors import VENDORS
from harness.vendors.vendor import NO_CARDS, Machine

PODMAN_WITH_CDI = "5.4"
BOUNDED = 'said=$(timeout 30 "$@") && printf %.1000000s "$said"'
TOOLKIT = "Install the vendor's container toolkit and restart the engine."


def device_options(access: PassThrough, runtimes: list[str], is_podman: bool = False) -> dict[str, Any]:
    options: dict[str, Any] = {"devices": [f"{file}:{file}:rw" for file in access.device_files]}
    options["group_add"] = list(access.groups)
    if ids := list(access.nvidia_ids):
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
        runtimes = list(engine.client.info().get("Runtimes") or {}) if access.runtime else []
    has_cards = access.device_files or access.nvidia_ids or access.runtime
    return device_options(access, runtimes, bool(engine.podman)) | (WITHOUT_SELINUX if has_cards else {})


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


def refuse_dropped_request(engine: Engine, image: str, cards: list[Card]) -> None:
    """Podman ignores a request that it does not know. The checks would then blame the stack, or not notice."""
    vendor = VENDORS[cards[0].vendor]
    access = vendor.pass_through(cards)
    if engine.podman and vendor.from_inside and (access.nvidia_ids or access.runtime):
        with trouble("Podman could not pass the card in"), inside(engine, image, access) as machine:
            if len(vendor.from_inside.listed(machine)) < len(cards):
                raise _dropped(engine, cards[0].vendor)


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
                with inside(engine, image, probe.access) as machine:
                    found = probe.listed(machine)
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
