"""A matrix and flags to cells."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from harness.domain.cell import ANY_DEVICE, WHEEL_TOOLKITS, Cell, Device, Stack, Toolkit, VendorName
from harness.domain.host import Card
from harness.matrix.devices import AUTO, resolve_device
from harness.matrix.document import Location
from harness.matrix.layers import Placed, apply_layers
from harness.matrix.load import Request
from harness.matrix.matching import Rules
from harness.matrix.schema import Axes, DeviceEntry, Include, Layer
from harness.matrix.stacks import stacks_for
from harness.vendors import VENDORS

CELL_LIMIT = 20_000
FOR_DEVICE = " for "  # in how a stack was asked for, where the device decides it
VENDOR_OF: dict[Toolkit, VendorName] = {vendor.toolkit: name for name, vendor in VENDORS.items()}
# For a cell that names no toolkit, given the torch and Python that it does name: a better stack, and what that needs.
Chooser = Callable[[Cell, str | None, str | None], tuple[Stack, Layer] | None]
# For a CPU cell that names no torch: the release to take in place of the catalog's newest.
TorchChooser = Callable[[Cell], str | None]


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
    cpu_torch: TorchChooser | None = None

    @cached_property
    def _made(self) -> Iterator[int]:
        return itertools.count(1)

    @cached_property
    def _overrides(self) -> Rules:
        return Rules([override.match for override in self.request.matrix.overrides], self.host)

    def cells(self) -> list[Cell]:
        unique: dict[str, tuple[Cell, Location]] = {}
        for cell, origin in self._all_cells():
            first, first_origin = unique.setdefault(cell.id, (cell, origin))
            if cell.asked[0] not in first.asked:
                merged = replace(first, asked=first.asked + cell.asked, unnamed=first.unnamed & cell.unnamed)
                unique[cell.id] = merged, first_origin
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
        flagged, excluding = named_toolkits(flags), Rules(matrix.exclude, self.host)
        for device, toolkit, origin in self._pairs(flagged):
            cells = list(self._cells_of(device, toolkit, []))
            kept = [cell for cell in cells if not excluding.picking(cell)]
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
        is_open = toolkit in WHEEL_TOOLKITS and not getattr(axes, toolkit) and not self.installed
        unnamed = frozenset(name for name in Axes.model_fields if not getattr(axes, name))
        for asked, stack in stacks_for(toolkit, axes, self.installed):
            for mode in modes or [None]:
                if next(self._made) > CELL_LIMIT:
                    cause = f"this makes over {CELL_LIMIT:,} cells, with those that are excluded."
                    raise self.request.document.error((), cause, "Split the matrix.")
                key = f"{asked}{FOR_DEVICE}{device.name} {mode or ''}".strip() if is_open else asked
                locked = self.locked.get(key)
                bare = Cell(device, locked or stack, mode=mode, python_is_default=not axes.python, asked=(key,))
                bare = replace(bare, unnamed=unnamed)
                if toolkit == "cpu" and not (axes.torch or locked or self.installed):
                    bare = replace(bare, torch_is_default=True)
                cell = self._settle(bare, included)
                if bare.torch_is_default and self.cpu_torch and (chosen := self.cpu_torch(cell)):
                    cell = self._settle(replace(bare, stack=replace(stack, torch=chosen)), included)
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
        layers += [(("overrides", place), matrix.overrides[place]) for place in self._overrides.picking(cell)]
        cell = apply_layers(cell, layers, self.request)
        if needed and needed.packages:  # the user's own list would have replaced them
            packages = tuple(dict.fromkeys([*needed.packages, *cell.settings.packages]))
            return replace(cell, settings=replace(cell.settings, packages=packages))
        return cell
