"""Between a card and its driver, and between the driver and this user."""

import os
from collections.abc import Iterator, Sequence

from harness.advice.diagnosis import as_finding, read_log
from harness.catalog.rocm import OVERRIDE
from harness.domain.checkup import Problem
from harness.domain.errors import HostError
from harness.domain.execution import plain
from harness.domain.host import Card, this_system
from harness.vendors import MAKERS, VENDORS, nvidia, refuse_closed_files, refuse_without_instances
from harness.vendors.bus import Adapter, is_wsl
from harness.vendors.vendor import HERE, on_host, read


def missing_drivers(listed: Sequence[Card], plugged: Sequence[Adapter]) -> Iterator[Problem]:
    """Cards that are plugged in, and that their vendor's driver does not list."""
    vendors = {card.vendor for card in listed} - {"cpu"}
    said = "" if "nvidia" in vendors else nvidia.complaint()
    complaints = read_log(said).causes
    if said and not complaints:
        fix = "Read `sudo dmesg | grep -i nvrm`, and check that this user may open /dev/nvidia*."
        cause = "NVIDIA's driver lists no card."
        yield Problem(cause=cause, fix=fix, quote=plain(said)[:300], vendor="nvidia")
    for hit in complaints:
        # Any other complaint comes from a running driver, so there is a card.
        is_present = hit.signature.id != "driver-unreachable" or any(one.vendor == "nvidia" for one in plugged)
        yield Problem(**dict(as_finding(hit)), vendor="nvidia", blocks=is_present)
    if is_wsl() and not on_host("/dev/dxg").exists():
        fix = "In Windows, run `wsl --update` and `wsl --set-version DISTRO 2`, and update the card's driver."
        yield Problem(cause="This is WSL without /dev/dxg, so it has no GPU.", fix=fix, blocks=bool(plugged))
        return
    for adapter in plugged:
        is_bound = adapter.driver and (_on_windows() or adapter.driver == MAKERS[adapter.vendor].module)
        is_told = adapter.vendor == "nvidia" and complaints and adapter.driver != "nouveau"
        if not is_told and not (is_bound and adapter.vendor in vendors):
            problem = _unlisted(adapter, bool(is_bound), has_other=bool(vendors))
            yield problem.model_copy(update={"vendor": adapter.vendor, "device": adapter.name})
    if is_wsl() and not plugged and not vendors and not complaints:
        yield Problem(
            cause="This is WSL2, and no driver lists a GPU.",
            fix=f"For NVIDIA: {MAKERS['nvidia'].under_wsl} For AMD: {MAKERS['amd'].under_wsl}",
        )


def _on_windows() -> bool:
    return this_system() == "windows" or is_wsl()


def _unlisted(adapter: Adapter, is_bound: bool, has_other: bool) -> Problem:
    vendor, label, maker = adapter.vendor, VENDORS[adapter.vendor].label, MAKERS[adapter.vendor]
    card = f"The {label} card ({adapter.name})"
    if is_bound:
        fix = maker.under_wsl if is_wsl() else f"Reinstall {label}'s driver." if _on_windows() else maker.unreached
        cause = f"{card} has its driver, but cannot be reached{' from WSL2' * is_wsl()}."
        # An AMD one beside a working card is most often a processor's.
        return Problem(cause=cause, fix=fix, blocks=vendor != "amd" or not has_other)
    if _on_windows():
        fix = (
            f"Install {label}'s Windows driver. `pnputil /enum-devices /problem` shows what Windows makes of the card."
        )
        return Problem(cause=f"{card} has no working driver.", fix=fix, blocks=True)
    if adapter.driver in ("vfio-pci", "pci-stub"):
        fix = "To use it here, take its id out of vfio-pci's `ids` option and reboot."
        return Problem(cause=f"{card} is set aside for a virtual machine.", fix=fix, blocks=True)
    cause = f"{card} is on the PCI bus " + (
        f"with {adapter.driver}, which cannot compute." if adapter.driver else "without a driver."
    )
    return Problem(cause=cause, fix=maker.install, blocks=True)


def device_files(listed: Sequence[Card]) -> dict[str, bool]:
    """Those that the cards need, and whether this user can open each."""
    vendors = {card.vendor: [other for other in listed if other.vendor == card.vendor] for card in listed}
    patterns = [pattern for name, cards in vendors.items() for pattern in VENDORS[name].device_files(cards)]
    return {file.path: file.can_open for file in HERE.device_files(*patterns)}


def permissions(listed: Sequence[Card]) -> Iterator[Problem]:
    radeons = [card for card in listed if card.vendor == "amd" and not _on_windows()]  # WSL2 has files of its own
    needed = VENDORS["amd"].device_files(radeons) if radeons else ()
    if absent := [file for file in needed if not HERE.device_files(file)]:
        fix = "Run `sudo modprobe amdgpu`. In a container, pass `--device /dev/kfd --device /dev/dri`."
        yield Problem(cause=f"There is no {' or '.join(absent)}.", fix=fix, vendor="amd", blocks=True)
    for name in VENDORS:
        try:
            refuse_closed_files(name, [card for card in listed if card.vendor == name])
        except HostError as error:
            yield Problem(cause=error.cause, fix=error.fix, vendor=name, blocks=True)


def unusable_mig(listed: Sequence[Card]) -> Iterator[Problem]:
    for card in listed:
        try:
            refuse_without_instances([card])
        except HostError as error:
            yield Problem(cause=error.cause, fix=error.fix, vendor=card.vendor, device=card.name, blocks=True)


def surroundings(listed: Sequence[Card]) -> Iterator[Problem]:
    """Other cards, variables and boot options that get in a card's way."""
    radeons = [card for card in listed if card.vendor == "amd"]
    discrete = [card for card in radeons if not card.integrated]
    for name, vendor in VENDORS.items():
        own = [card for card in listed if card.vendor == name]
        if own and not vendor.unhidden(own):
            variables = [variable for group in vendor.hidden_by for variable in group if variable in os.environ]
            cause = f"{' and '.join(variables)} hides every {vendor.label} card."
            yield Problem(cause=cause, fix=f"Run `{_unset(variables)}`.", vendor=name, blocks=True)
    if discrete and (intruder := next((card for card in VENDORS["amd"].unhidden(radeons) if card.integrated), None)):
        setting = "{}={}".format(*next(iter(VENDORS["amd"].select(discrete, {}).items())))
        cause = (
            f"The integrated GPU {intruder.name} is visible beside {discrete[0].name}, which can crash ROCm programs."
        )
        command = "set" if this_system() == "windows" else "export"
        fix = f"gpumatrix hides it. For other programs, `{command} {setting}`, or disable it in the BIOS."
        yield Problem(cause=cause, fix=fix, vendor="amd")
    if radeons and os.environ.get(OVERRIDE) == "":
        cause = f"{OVERRIDE} is set but empty, and older ROCm then finds no GPU."
        yield Problem(cause=cause, fix=f"Run `{_unset([OVERRIDE])}`.", vendor="amd")
    options = read(on_host("/proc/cmdline"))
    has_iommu = any(on_host("/sys/class/iommu").glob("*"))
    if len(discrete) > 1 and has_iommu and "iommu=pt" not in options and "iommu.passthrough=1" not in options:
        fix = "Add iommu=pt to GRUB_CMDLINE_LINUX in /etc/default/grub, run `sudo update-grub`, and reboot."
        yield Problem(cause="Without iommu=pt, work on several AMD cards can hang.", fix=fix, vendor="amd")


def _unset(variables: list[str]) -> str:
    return (
        " & ".join(f"set {name}=" for name in variables)
        if this_system() == "windows"
        else f"unset {' '.join(variables)}"
    )
