"""Finds what a matrix asks for that reaches no cell, not even an `untested` one. Each finding fails --strict."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from harness.matrix.axes import is_auto
from harness.matrix.expand import Expansion, device_entries_of
from harness.matrix.matching import Matcher
from harness.matrix.schema import DeviceEntry, Flags, named_toolkits
from harness.model.card import Card
from harness.model.cell import ANY_DEVICE, Cell
from harness.model.errors import InputError
from harness.model.result import Finding
from harness.vendors import AXES, VENDOR_OF, gpu_vendors

UNKNOWN_CARD = "unknown"  # with a vendor's name after it, stands for any card of that vendor


def unmet(expansion: Expansion, cells: Sequence[Cell], is_selected: bool) -> list[Finding]:
    """Return a finding for each missing GPU, unused toolkit and unused override.

    `cells` are all that the expansion made, before --only or --shard. With --only (`is_selected`), no GPU but those
    of the chosen cells is asked for.
    """
    findings = [] if is_selected else list(_missing_gpus(expansion))
    if expansion.request.flags.driver and not findings and all(cell.device.vendor == "cpu" for cell in cells):
        findings.append(Finding(cause="--driver has no effect: no cell is on a GPU.", fix="Name one, or leave it out."))
    return [*findings, *_unused_toolkits(expansion, cells), *_unused_overrides(expansion, cells)]


def _missing_gpus(expansion: Expansion) -> Iterator[Finding]:
    """Report `auto` that found no GPU where no toolkit is named. With no stack, no cell can say so."""
    request = expansion.request
    if expansion.host_vendors or named_toolkits(request.flags) or named_toolkits(request.matrix):
        return

    def needs_a_gpu(entries: list[DeviceEntry]) -> bool:
        # A plain `auto` beside `cpu`, as by default, means whatever GPUs there are, if any.
        has_cpu = any(entry.name.lower() == "cpu" for entry in entries)
        autos = filter(is_auto, entries)
        return any(not has_cpu or entry.count > 1 or entry.driver or request.flags.driver for entry in autos)

    if request.flags.device:
        place = "--device"
    elif request.matrix.devices:
        place = request.document.place(("devices",))
    else:
        place = "--driver"  # nothing else makes the default devices need a GPU
    device_lists = [(place, expansion.device_entries)]
    for location, entry in expansion.includes:
        if not named_toolkits(entry):
            device_lists.append((request.document.place(location), device_entries_of(entry)))
    for place, entries in device_lists:
        if needs_a_gpu(entries):
            cause = f"{place}: a GPU was asked for, and `auto` found none, so it is untested."
            yield Finding(cause=cause, fix="If there should be one, `gpumatrix doctor` says what is wrong.")


def _unused_toolkits(expansion: Expansion, cells: Sequence[Cell]) -> Iterator[Finding]:
    """Report the file's toolkit axes that none of its devices can take."""
    request = expansion.request
    if request.flags.device or named_toolkits(request.flags) or any(map(is_auto, expansion.device_entries)):
        return
    used = {source.toolkit for source in expansion.listed_sources()} | {cell.stack.toolkit for cell in cells}
    for toolkit in named_toolkits(request.matrix):
        if toolkit not in used:
            label = AXES[toolkit].label
            place = request.document.place((toolkit,))
            cause = f"{place}: {label} is untested, since `devices` lists no card that could take it."
            yield Finding(cause=cause, fix=f"Add `auto` or a card to `devices`, or remove the {label} axis.")


def _unused_overrides(expansion: Expansion, cells: Sequence[Cell]) -> Iterator[Finding]:
    """Report the overrides that match no cell of this run, and none that the file could make on any host."""
    request = expansion.request
    matcher = Matcher([override.match for override in request.matrix.overrides], expansion.host)
    unused = set(range(len(request.matrix.overrides))).difference(*map(matcher.matches, cells))
    if not unused:
        return
    try:
        for cell, undecided in _cells_on_any_host(expansion):
            unused.difference_update(matcher.matches(cell, undecided))
    except InputError:  # the file makes its cells only with this run's flags, so there is no telling
        return
    for index in sorted(unused):
        match = request.matrix.overrides[index].match
        wanted = [*((key, values) for key, values in match if key != "vary"), *match.vary.items()]
        keys = ", ".join(f"{key} {' or '.join(map(str, values))}" for key, values in wanted if values)
        cause = f"this override matches no cell on any host, so it has no effect: none has {keys or 'been made'}."
        fix = "Correct its `match`, or remove it. `gpumatrix plan` lists the cells."
        if match.driver:
            fix += " `driver` matches the one that a device declares, not the host's."
        yield Finding(cause=f"{request.document.place(('overrides', index))}: {cause}", fix=fix)


def _cells_on_any_host(here: Expansion) -> Iterator[tuple[Cell, set[str]]]:
    """Yield each cell that the file would make on some host, with the keys whose values that host would decide."""
    unknown_cards = [Card(vendor.name, f"{UNKNOWN_CARD}{vendor.name}") for vendor in gpu_vendors()]
    request = replace(here.request, flags=Flags())
    anywhere = replace(here, request=request, host=[*here.host, *unknown_cards], for_any_host=False)
    excluded = Matcher(request.matrix.exclude, [])
    for source in (*anywhere.listed_sources(), *anywhere.included_sources()):
        for cell in anywhere.bare_cells(source):
            undecided = _undecided_keys(cell, anywhere)
            if source.include or not excluded.matches(cell, undecided, surely=True):
                yield cell, undecided
                if cell.device.vendor != "cpu":  # a host that has a named card finds it by `auto` too
                    yield replace(cell, device=replace(cell.device, name=ANY_DEVICE)), undecided


def _undecided_keys(cell: Cell, anywhere: Expansion) -> set[str]:
    toolkit = cell.stack.toolkit
    keys: set[str] = set()
    if anywhere.installed:
        keys = set(cell.unnamed)
    elif VENDOR_OF[toolkit].toolkit_in_wheels and toolkit in cell.unnamed:
        keys = {"python", "torch", toolkit} & cell.unnamed
    elif toolkit == "cpu" or anywhere.locked:
        keys = {"torch"} & cell.unnamed
    if cell.device.name == f"{UNKNOWN_CARD}{cell.device.vendor}":
        keys.add("device")
    return keys
