"""A matrix and flags to cells."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from harness.catalog.cards import architecture_of, names_card
from harness.domain.cell import ANY_DEVICE, PLUS, Cell, Device, Stack, Toolkit, VendorName
from harness.domain.errors import InputError
from harness.domain.host import Card
from harness.domain.versions import covers
from harness.matrix.devices import AUTO, joined, resolve_device, same_name
from harness.matrix.document import Location
from harness.matrix.layers import Placed, apply_layers
from harness.matrix.load import Request
from harness.matrix.schema import Axes, DeviceEntry, Include, Layer, Match
from harness.matrix.stacks import stacks_for
from harness.vendors import VENDORS

CELL_LIMIT = 20_000
FOR_DEVICE = " for "  # in how a stack was asked for, where the device decides it
VENDOR_OF: dict[Toolkit, VendorName] = {vendor.toolkit: name for name, vendor in VENDORS.items()}
# For a cell that names no toolkit, given the torch and Python that it does name: a better stack, and what that needs.
Chooser = Callable[[Cell, str | None, str | None], tuple[Stack, Layer] | None]


def named_toolkits(axes: Axes) -> list[Toolkit]:
    return [toolkit for toolkit in VENDOR_OF if getattr(axes, toolkit, None) or (toolkit == "cuda" and axes.cudnn)]


def overlay(*layers: Axes) -> Axes:
    values = {name: getattr(layer, name) for layer in layers for name in Axes.model_fields if getattr(layer, name)}
    return Axes.model_construct(**values)


@dataclass(frozen=True)
class Expansion:
    request: Request
    host: list[Card]
    to_run: bool = False  # a toolkit flag with no device then means this host's cards, not any card
    installed: Stack | None = None
    choose: Chooser | None = None
    locked: Mapping[str, Stack] = field(default_factory=dict)  # by how each was asked for
    for_any_host: bool = False  # `auto` then also stands for the cards that this host lacks

    def cells(self) -> list[Cell]:
        unique: dict[str, tuple[Cell, Location]] = {}
        for count, (cell, origin) in enumerate(self._all_cells()):
            if count == CELL_LIMIT:
                raise self.request.document.error((), f"this makes over {CELL_LIMIT} cells.", "Split the matrix.")
            first, first_origin = unique.setdefault(cell.id, (cell, origin))
            if cell.asked[0] not in first.asked:
                unique[cell.id] = replace(first, asked=first.asked + cell.asked), first_origin
            if first != cell:
                other = self.request.document.place(first_origin)
                raise self.request.document.error(
                    origin,
                    f"this cell has the id {cell.id}, like the one from {other}, but differs from it.",
                    "Give it a `name`, or use `overrides` to change the existing cell.",
                )
        return [cell for cell, _ in unique.values()]

    def _all_cells(self) -> Iterator[tuple[Cell, Location]]:
        matrix, flags = self.request.matrix, self.request.flags
        flagged = named_toolkits(flags)
        for device, toolkit, origin in self._pairs(flagged):
            cells = list(self._cells_of(device, toolkit, []))
            kept = [cell for cell in cells if not any(self._matches(rule, cell) for rule in matrix.exclude)]
            if flagged and flags.device:  # asked for by name, so it gets an answer
                kept = kept or cells
            yield from ((cell, origin) for cell in kept)
        if not flagged and not flags.device:
            for index, entry in enumerate(matrix.include):
                yield from ((cell, ("include", index)) for cell in self._included(entry, ("include", index)))

    def _pairs(self, flagged: list[Toolkit]) -> Iterator[tuple[Device, Toolkit, Location]]:
        matrix, flags = self.request.matrix, self.request.flags
        if flagged and not flags.device:
            found = self._devices(DeviceEntry(name=AUTO), "", []) if self.to_run else []
            for toolkit in flagged:
                vendor = VENDOR_OF[toolkit]
                fitting = [device for device in found if device.vendor == vendor]
                yield from ((d, toolkit, ()) for d in fitting or [Device(ANY_DEVICE, vendor, driver=flags.driver)])
            return
        # A file that only lists cells under `include` means those cells alone.
        only_includes = matrix.include and not named_toolkits(matrix)
        default = [] if only_includes else [DeviceEntry(name="cpu"), DeviceEntry(name=AUTO)]
        seen: dict[Device, tuple[Device, Location]] = {}
        for index, entry in enumerate(flags.device or matrix.devices or default):
            place = "--device" if flags.device else self.request.document.place(("devices", index))
            for device in self._devices(entry, place, flagged):
                if device not in seen or entry.name.lower() != AUTO:  # a named entry may add a price
                    seen[device] = device, ("devices", index)
        for device, origin in seen.values():
            yield from ((device, toolkit, origin) for toolkit in flagged or [VENDORS[device.vendor].toolkit])

    def _devices(self, entry: DeviceEntry, place: str, toolkits: list[Toolkit]) -> list[Device]:
        assumed = VENDOR_OF[toolkits[0]] if len(toolkits) == 1 else None
        devices = resolve_device(entry, place, self.request.matrix.cards, self.host, assumed)
        if self.for_any_host and entry.name.lower() == AUTO:
            devices += [Device(ANY_DEVICE, VENDOR_OF[one]) for one in toolkits or named_toolkits(self.request.matrix)]
        driver = self.request.flags.driver
        return [replace(device, driver=driver) if driver and device.vendor != "cpu" else device for device in devices]

    def _cells_of(self, device: Device, toolkit: Toolkit, included: list[tuple[Location, Include]]) -> Iterator[Cell]:
        matrix, entry = self.request.matrix, included[0][1] if included else None
        top = Axes.model_construct(musa=matrix.musa) if toolkit == "musa" else matrix
        axes = overlay(top, entry or Axes(), self.request.flags)
        modes: list[str | None] = [*(entry.mode if entry and entry.mode else matrix.modes)]
        is_open = toolkit in ("cuda", "rocm") and not getattr(axes, toolkit) and not self.installed
        for count, (asked, stack) in enumerate(stacks_for(toolkit, axes, self.installed)):
            if count == CELL_LIMIT:
                raise InputError(f"The axes make over {CELL_LIMIT} stacks.", "Split the matrix.")
            for mode in modes or [None]:
                key = f"{asked}{FOR_DEVICE}{device.name} {mode or ''}".strip() if is_open else asked
                locked = self.locked.get(key)
                bare = Cell(device, locked or stack, mode=mode, python_is_default=not axes.python, asked=(key,))
                cell = self._settle(bare, included)
                torch = bare.stack.torch if axes.torch or locked else None
                python = bare.stack.python if axes.python or locked else None
                better = self.choose(cell, torch, python) if is_open and self.choose else None
                if better and locked in (None, better[0]):
                    cell = self._settle(replace(bare, stack=better[0]), included, better[1])
                yield cell

    def _included(self, entry: Include, location: Location) -> Iterator[Cell]:
        document = self.request.document
        toolkits = named_toolkits(entry)
        beside = {name: getattr(entry, name) for name in ("count", "driver") if getattr(entry, name)}
        for named in entry.device:
            for device in self._devices(named.model_copy(update=beside), document.place(location), toolkits):
                for toolkit in toolkits or [VENDORS[device.vendor].toolkit]:
                    yield from self._cells_of(device, toolkit, [(location, entry)])

    def _settle(self, cell: Cell, included: Sequence[Placed], needed: Layer | None = None) -> Cell:
        matrix = self.request.matrix
        layers: list[Placed] = [((), needed), ((), matrix)] if needed else [((), matrix)]
        if cell.mode:
            layers.append((("modes", cell.mode), matrix.modes[cell.mode]))
        layers += included
        layers += [
            (("overrides", i), rule) for i, rule in enumerate(matrix.overrides) if self._matches(rule.match, cell)
        ]
        cell = apply_layers(cell, layers, self.request)
        if needed and needed.packages:  # the user's own list would have replaced them
            packages = tuple(dict.fromkeys([*needed.packages, *cell.settings.packages]))
            return replace(cell, settings=replace(cell.settings, packages=packages))
        return cell

    def _matches(self, rule: Match, cell: Cell) -> bool:
        versions = {**cell.stack.versions, "driver": cell.device.driver}
        for name in (*Axes.model_fields, "driver"):
            wanted, has = getattr(rule, name), versions.get(name)
            is_build = name in ("cuda", "rocm")  # 7.2.1 has become the build for 7.2 by now
            if wanted and not (has and any(covers(v, has) or (is_build and covers(has, v)) for v in wanted)):
                return False
        if (rule.mode and cell.mode not in rule.mode) or (rule.count and cell.device.count not in rule.count):
            return False
        return not rule.device or any(self._is_device(name, cell.device) for name in rule.device)

    def _is_device(self, name: str, device: Device) -> bool:
        if device.members or PLUS in name:  # a setting for one card, such as an override, can break the other
            return same_name(joined(name.split(PLUS)), device.name)
        if name.lower() == AUTO:
            return any(card.vendor != "cpu" and same_name(card.name, device.name) for card in self.host)
        return names_card(name, device.name, device.architecture or architecture_of(device.name))
