"""What a matrix asks for that reaches no cell, and that no `untested` cell can stand for."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from harness.domain.cell import ANY_DEVICE, LABELS, WHEEL_TOOLKITS, Cell
from harness.domain.errors import InputError
from harness.domain.host import Card
from harness.domain.result import Finding
from harness.matrix.devices import is_auto
from harness.matrix.expand import Expansion, entries_of, named_toolkits
from harness.matrix.matching import Rules
from harness.matrix.schema import DeviceEntry, Flags
from harness.vendors import MAKERS

# A host on which `auto` finds a card of each vendor, which may be any.
UNKNOWN_CARDS = {f"unknown{vendor}": vendor for vendor in MAKERS}


def unmet(expansion: Expansion, cells: Sequence[Cell], is_selected: bool) -> list[Finding]:
    """`cells` are all that it made, before --only or --shard. With --only, no GPU but theirs is asked for."""
    lacking = [] if is_selected else list(_without_a_gpu(expansion))
    if expansion.request.flags.driver and not lacking and all(cell.device.vendor == "cpu" for cell in cells):
        lacking.append(Finding(cause="--driver has no effect: no cell is on a GPU.", fix="Name one, or leave it out."))
    return [*lacking, *_dead_toolkits(expansion, cells), *_dead_overrides(expansion, cells)]


def _dead_toolkits(expansion: Expansion, cells: Sequence[Cell]) -> Iterator[Finding]:
    """The file's axes that none of its devices can take."""
    request = expansion.request
    if request.flags.device or named_toolkits(request.flags) or any(map(is_auto, expansion.entries)):
        return
    taken = {*(toolkit for _, toolkit, _ in expansion.pairs()), *(cell.stack.toolkit for cell in cells)}
    for toolkit in (toolkit for toolkit in named_toolkits(request.matrix) if toolkit not in taken):
        label, place = LABELS[toolkit], request.document.place((toolkit,))
        cause = f"{place}: {label} is untested, since `devices` lists no card that could take it."
        yield Finding(cause=cause, fix=f"Add `auto` or a card to `devices`, or remove the {label} axis.")


def _without_a_gpu(expansion: Expansion) -> Iterator[Finding]:
    """With no toolkit named there is no stack to call `untested`, since the card would have chosen it."""
    request = expansion.request
    if expansion.found or named_toolkits(request.flags) or named_toolkits(request.matrix):
        return

    def needs_one(entries: list[DeviceEntry]) -> bool:
        """A plain `auto` beside `cpu`, as by default, means whatever GPUs there are."""
        has_cpu = any(entry.name.lower() == "cpu" for entry in entries)
        autos = filter(is_auto, entries)
        return any(not has_cpu or entry.count > 1 or entry.driver or request.flags.driver for entry in autos)

    by_flag = "--device" if request.flags.device else None if request.matrix.devices else "--driver"
    lists = [(by_flag or request.document.place(("devices",)), expansion.entries)]
    lists += [
        (request.document.place(at), entries_of(one)) for at, one in expansion.includes if not named_toolkits(one)
    ]
    for place in (place for place, entries in lists if needs_one(entries)):
        cause = f"{place}: a GPU was asked for, and `auto` found none, so it is untested."
        yield Finding(cause=cause, fix="If there should be one, `gpumatrix doctor` says what is wrong.")


def _dead_overrides(expansion: Expansion, cells: Sequence[Cell]) -> Iterator[Finding]:
    request = expansion.request
    rules = Rules([override.match for override in request.matrix.overrides], expansion.host)
    dead = set(range(len(request.matrix.overrides))).difference(*map(rules.picking, cells))
    if not dead:
        return
    anywhere = replace(
        expansion,
        request=replace(request, flags=Flags(runner=request.flags.runner, profile=request.flags.profile)),
        host=[*expansion.host, *(Card(vendor, name) for name, vendor in UNKNOWN_CARDS.items())],
        for_any_host=False,
    )
    try:
        dead = dead.difference(*(rules.picking(cell, undecided) for cell, undecided in _outlines(anywhere)))
    except InputError:  # the file makes its cells only with these flags, so there is no telling
        return
    for index in sorted(dead):
        match = request.matrix.overrides[index].match
        keys = ", ".join(f"{key} {' or '.join(map(str, values))}" for key, values in match if values)
        fix = "Correct its `match`, or remove it. `gpumatrix plan` lists the cells."
        if match.driver:
            fix += " `driver` matches the one that a device declares, not the host's."
        cause = f"this override matches no cell on any host, so it has no effect: none has {keys or 'been made'}."
        yield Finding(cause=f"{request.document.place(('overrides', index))}: {cause}", fix=fix)


def _outlines(anywhere: Expansion) -> Iterator[tuple[Cell, set[str]]]:
    """Each cell that some host would make, with the keys whose values that host would decide."""
    excluding = Rules(anywhere.request.matrix.exclude, [])
    sources = [(device, toolkit, None) for device, toolkit, _ in anywhere.pairs()]
    included = [(*pair, entry) for at, entry in anywhere.includes for pair in anywhere.pairs_of(entry, at)]
    for device, toolkit, entry in (*sources, *included):
        for cell in anywhere.outlines(device, toolkit, entry):
            undecided = _undecided(cell, anywhere)
            if entry or not excluding.picking(cell, undecided, surely=True):
                yield cell, undecided
                if device.vendor != "cpu":  # a host that has a named card finds it by `auto` too
                    yield replace(cell, device=replace(device, name=ANY_DEVICE)), undecided


def _undecided(cell: Cell, anywhere: Expansion) -> set[str]:
    toolkit, keys = cell.stack.toolkit, set[str]()
    if anywhere.installed:
        keys = set(cell.unnamed)
    elif toolkit in WHEEL_TOOLKITS and toolkit in cell.unnamed:
        keys = {"python", "torch", toolkit} & cell.unnamed
    elif toolkit == "cpu" or anywhere.locked:
        keys = {"torch"} & cell.unnamed
    return keys | {"device"} if cell.device.name in UNKNOWN_CARDS else keys
