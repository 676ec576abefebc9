"""What the names and versions in a matrix mean: the devices and stacks that they make."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import date, timedelta
from itertools import product

from harness.matrix.schema import CardEntry, DeviceEntry
from harness.matrix.values import in_words
from harness.model.card import Card
from harness.model.cell import (
    ANY_DEVICE,
    BUNDLED,
    FROM_BASE,
    NO_TORCH,
    PLUS,
    Device,
    Stack,
    Toolkit,
    VendorName,
    slug,
)
from harness.model.errors import InputError
from harness.model.versions import age, first_parts, line_of, parts, selects
from harness.vendors import AXES, VENDOR_OF, axis_of, extra_axes, gpu_vendors
from harness.vendors.card_names import (
    canonical_name,
    misspelt,
    models_of,
    names_card,
    other_maker,
    vendor_of,
)
from harness.vendors.torch_builds import (
    is_too_old,
    newest_torch,
    pythons_of,
    resolve_toolkit,
    resolve_torch,
)

AUTO = "auto"
DEFAULT_PYTHON = "3.11"  # the one version that every supported torch has wheels for

# Devices


def is_auto(entry: DeviceEntry) -> bool:
    return entry.name.strip().lower() == AUTO


def names_a_kind(name: str) -> bool:
    """Tell whether a name is `gpu`, a vendor or a toolkit, which people write when they mean `auto`."""
    name = name.lower()
    return name == "gpu" or any(name in (vendor.name, vendor.toolkit) for vendor in gpu_vendors())


def joined(names: Iterable[str]) -> str:
    """Return one name for these cards, the same in whatever order they were written."""
    return PLUS.join(sorted(map(canonical_name, names)))


def name_key(name: str) -> str:
    """Return a text that is the same for every spelling of a card's name."""
    return slug(canonical_name(name))


def same_name(first: str, second: str) -> bool:
    return name_key(first) == name_key(second)


def resolve_device(
    entry: DeviceEntry, place: str, described: Mapping[str, CardEntry], host: list[Card], assumed: VendorName | None
) -> list[Device]:
    """Return the devices that an entry stands for: one, or for `auto` each kind of discrete GPU on the host.

    `place` starts each error's message, and `described` is the matrix's `cards`, by `name_key`. A card that neither
    they, the host nor the catalog know gets the vendor `assumed`: that of the only toolkit named beside it.
    """
    name = entry.name.strip()
    if PLUS in name:
        singles = [DeviceEntry(name=single) for single in name.split(PLUS)]
        if any(single.name.strip().lower() in (AUTO, ANY_DEVICE) for single in singles):
            raise InputError(f"{place}: a list of cards must name each.", "For like cards: {name: auto, count: 2}.")
        members = [resolve_device(single, place, described, host, assumed)[0] for single in singles]
        return [_as_one_device(entry, place, members)]
    if name.lower() == "cpu":
        return [Device("cpu", "cpu", entry.count, price=entry.price, nodes=entry.nodes)]
    if name.lower() == AUTO:
        gpus = {canonical_name(card.name): card.vendor for card in host if card.vendor != "cpu" and not card.integrated}
        return [
            Device(card, vendor, entry.count, entry.driver, price=entry.price, nodes=entry.nodes)
            for card, vendor in gpus.items()
        ]
    if names_a_kind(name):
        raise InputError(f"{place}: `{name}` is not a device's name.", "Write `auto` for every GPU on this host.")
    description = described.get(name_key(name))
    vendor = _vendor_of_card(name, place, description, host, assumed)
    architecture = description.architecture if description else None
    return [
        Device(canonical_name(name), vendor, entry.count, entry.driver, architecture, entry.price, nodes=entry.nodes)
    ]


def _vendor_of_card(
    name: str, place: str, description: CardEntry | None, host: list[Card], assumed: VendorName | None
) -> VendorName:
    supported = f"gpumatrix tests the GPUs of {in_words((vendor.label for vendor in gpu_vendors()), 'and')}."
    gpus = [card for card in host if card.vendor != "cpu"]
    on_host = next((card.vendor for card in gpus if names_card(name, card.name, card.architecture)), None)
    if not on_host and (maker := other_maker(name)):
        cause = f"{place}: `{name}` is {maker}'s, and {maker}'s devices are not supported."
        raise InputError(cause, f"{supported} On other machines, `cpu` tests the processor.")
    if known := description.vendor if description else on_host or vendor_of(name):
        return known
    if not assumed and (models := models_of(name)):
        cause = f"{place}: `{name}` may be {in_words(model.name for model in models)}."
        raise InputError(cause, f'Name one, such as "{models[0].name}".')
    close = None if name.lower() == ANY_DEVICE else misspelt(name)
    if assumed and close not in ("cpu", AUTO):
        return assumed
    makers = in_words(vendor.name for vendor in gpu_vendors())
    fix = f"{supported} Describe one that the catalog lacks in the matrix, with its maker ({makers}): "
    fix += f"`cards: [{{name: {name}, vendor: MAKER}}]`."
    raise InputError(f"{place}: `{name}` is not a known device.", f"Did you mean {close}? {fix}" if close else fix)


def _as_one_device(entry: DeviceEntry, place: str, members: list[Device]) -> Device:
    """Return the device of a cell that takes all these cards. Like cards become a count."""
    if entry.count not in (1, len(members)):
        raise InputError(f"{place}: `count` is {entry.count}, but {len(members)} cards are listed.", "Leave it out.")
    if len({member.vendor for member in members}) > 1:
        cause = f"{place}: `{entry.name}` mixes vendors, and a build of torch drives only one vendor's cards."
        raise InputError(cause, "For a cell on each, make each an entry of `devices`, or repeat --device.")
    device = replace(members[0], count=len(members), driver=entry.driver, price=entry.price, nodes=entry.nodes)
    if len(set(members)) == 1:
        return device
    return replace(device, name=joined(member.name for member in members), architecture=None, members=tuple(members))


# Stacks


def stacks_for(toolkit: Toolkit, axes: Mapping[str, list[str]], installed: Stack | None) -> Iterator[tuple[str, Stack]]:
    """Yield a stack for each combination of the versions in `axes` that apply to the toolkit.

    Each comes with a text that says how it was asked for, which is its key in the lock. `installed` is the stack of a
    runner that installs nothing; it supplies what is left out, the toolkit too.
    """
    named = {name: versions for name, versions in axes.items() if axis_of(name).toolkit in (None, toolkit)}
    if installed and not any(axis_of(name).toolkit for name in named):
        toolkit = installed.toolkit
    order = ["python", "torch", toolkit, *(axis.name for axis in extra_axes(toolkit)), *sorted(named.keys() - AXES)]
    named = {name: named[name] for name in order if name in named}
    for combination in product(*named.values()):
        written = dict(zip(named, combination, strict=True))
        asked = ", ".join(f"{name} {written.get(name, 'any')}" for name in order if name in written or name == toolkit)
        yield asked, _fill_in(toolkit, written, installed)


def written_in(asked: str) -> dict[str, list[str]]:
    """Return the axes that `stacks_for` made this text from."""
    written = (part.split(" ") for part in asked.split(", "))
    return {name: [version] for name, version in written if version != "any"}


def _fill_in(toolkit: Toolkit, written: Mapping[str, str], installed: Stack | None) -> Stack:
    """Return the stack with these versions, with short ones completed and a default for each that is left out."""
    vendor = VENDOR_OF[toolkit]
    inherited = installed if installed and installed.toolkit == toolkit else None
    default_python = FROM_BASE if vendor.torch_from_base else DEFAULT_PYTHON
    python = written.get("python", installed.python if installed else default_python)
    torch = written.get("torch")
    version = written.get(toolkit)
    if version and torch != NO_TORCH and (build_parts := AXES[toolkit].build_parts):
        version = first_parts(version, build_parts)
    if installed and (torch is None or selects(torch, installed.torch)):
        torch = installed.torch
    if inherited and version is None:
        version = inherited.toolkit_version

    if vendor.torch_from_base:
        torch = torch or FROM_BASE
    else:
        torch = resolve_torch(torch) if torch else newest_torch(toolkit, version, python)
    if "python" not in written and not installed and is_too_old(torch):
        python = (pythons_of(torch) or [python])[-1]
    if not vendor.is_gpu:
        version = ""
    elif AXES[toolkit].comes_with_torch:
        version = BUNDLED
    elif vendor.torch_from_base or torch == NO_TORCH:
        version = version or FROM_BASE
    else:
        version = resolve_toolkit(toolkit, version, torch)

    stack = Stack(python, torch, toolkit, version)
    for axis in extra_axes(toolkit):
        default = inherited.versions.get(axis.name) if inherited else axis.default
        stack = stack.with_version(axis.name, written.get(axis.name, default))
    for name in written.keys() - AXES:
        stack = stack.with_version(name, written[name])
    return stack


def versions_from(name: str, first: Stack, last: Stack) -> list[str]:
    """Return the known versions of an axis from one stack's to the other's, with both ends, in that order."""
    axis = AXES[name]
    ends = [first.versions[name], last.versions[name]]
    known = set(axis.releases(first)) if axis.releases else set()
    if all(".dev" in end for end in ends) and parts(ends[0]) == parts(ends[1]):
        known = set(_nights(*sorted(ends)))
    if axis.is_extra:  # a short version stays short in such a cell, so the steps are only as fine as the ends
        length = max(3 if line_of(ends[0]) == line_of(ends[1]) else 2, *(len(parts(end)) for end in ends))
        known = {first_parts(version, length) for version in known}

    def newest_meant(version: str) -> tuple[float, ...]:
        return max((age(one) for one in known if selects(version, one)), default=age(version))

    low, high = sorted(map(newest_meant, ends))
    between = [version for version in known if low < age(version) < high]
    return [ends[0], *sorted(between, key=age, reverse=newest_meant(ends[0]) == high), ends[1]]


def _nights(first: str, last: str) -> Iterator[str]:
    """Yield the version that each night's build of torch has, from one to another of the same release."""
    release, _, day = first.partition(".dev")
    start = date.fromisoformat(day)
    for days in range((date.fromisoformat(last.partition(".dev")[2]) - start).days):
        yield f"{release}.dev{start + timedelta(days):%Y%m%d}"
