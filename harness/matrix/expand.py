"""Expands a matrix and its flags into cells.

A cell is made in four steps: a device is paired with a toolkit (a `Source`), the pair is multiplied by the axes and
modes, the lock or the host decides the versions that were left out, and the layers of settings are applied.
"""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

from harness.matrix.axes import AUTO, is_auto, name_key, resolve_device, stacks_for
from harness.matrix.labels import labelled_toolkits, refuse_contradiction, torches_of, without_labels
from harness.matrix.layers import apply_layers
from harness.matrix.load import LoadedMatrix, Location
from harness.matrix.matching import Matcher
from harness.matrix.packaged_torch import held_to_pins, within_pins
from harness.matrix.paths import project_at, target_at
from harness.matrix.schema import (
    AllSettings,
    Axes,
    CardEntry,
    DeviceEntry,
    Include,
    Layer,
    RuntimeLayer,
    named_toolkits,
)
from harness.model.card import Card, this_system
from harness.model.cell import ANY_DEVICE, FROM_BASE, Cell, Device, Settings, Stack, Toolkit, Unmade, VendorName
from harness.model.errors import InputError
from harness.vendors import AXES, VENDOR_OF, VENDORS, axis_of, new_stack, system_for
from harness.vendors.rules import rules_of

CELL_LIMIT = 20_000
FOR_DEVICE = " for "  # in `Cell.asked`, precedes the device where that decides the stack
BUILD_KEYS = AllSettings.model_fields.keys() - RuntimeLayer.model_fields.keys()  # a target has no use for these

# Given a cell with no toolkit version, and its torch and Python if they are fixed, returns a stack that suits its card
# better, with the settings that this stack needs.
StackChooser = Callable[[Cell, str | None, str | None], tuple[Stack, Layer] | None]
# Given a CPU cell that names no torch, returns the release to take in place of the catalog's newest.
TorchChooser = Callable[[Cell], str | None]


@dataclass(frozen=True)
class Source:
    """A device with a toolkit, from which the axes and modes make cells."""

    device: Device
    toolkit: Toolkit
    location: Location = ()  # of its entry in the file
    include: Include | None = None  # that entry, if it is under `include`
    only_labelled: bool = False  # only a label such as that of 2.8.0+cpu asks for this toolkit here


def device_entries_of(entry: Include) -> list[DeviceEntry]:
    """Return the devices of an `include` entry, each with the `count` and `driver` that are written beside them."""
    beside = {name: getattr(entry, name) for name in ("count", "nodes", "driver") if getattr(entry, name)}
    return [device.model_copy(update=beside) for device in entry.device]


@dataclass(frozen=True)
class Expansion:
    """A request, and all that decides its cells besides. `cells` returns them."""

    request: LoadedMatrix
    host: list[Card]
    to_run: bool = False  # a toolkit flag with no device then means this host's cards, not any card
    installed: Stack | None = None  # the stack of a runner that installs nothing
    choose: StackChooser | None = None
    locked: Mapping[str, Stack] = field(default_factory=dict)  # the lock's stacks, by how each was asked for
    for_any_host: bool = False  # `auto` then also stands for the cards that this host lacks
    cpu_torch: TorchChooser | None = None
    stack_in: Callable[[str], Stack | None] = lambda _: None  # a target's, if that can be told without an engine

    def cells(self) -> list[Cell]:
        """Return the cells in the matrix's order. Identical cells merge; different cells with one id are an error."""
        listed = list(self._listed_cells())
        included = [(cell, source) for source in self.included_sources() for cell in self._cells_of(source)]
        of_targets = [] if self.for_any_host else list(self._target_cells())
        cells: dict[str, Cell] = {}
        origins: dict[str, Location] = {}
        for cell, source in (*listed, *included, *of_targets):
            if not self.installed:
                cell = held_to_pins(
                    cell, self._system(cell), self.request.document, source.location if source.include else ()
                )
            name = cell.id
            first = cells.setdefault(name, cell)
            origin = origins.setdefault(name, source.location)
            if first != cell:
                other = self.request.document.place(origin)
                raise self.request.document.error(
                    source.location,
                    f"this cell has the id {name}, like the one from {other}, but differs from it.",
                    "Give it a `name`, or use `overrides` to change the existing cell.",
                )
            if cell.asked[0] not in first.asked:
                cells[name] = replace(first, asked=first.asked + cell.asked, unnamed=first.unnamed & cell.unnamed)
        if not self.for_any_host and self.builds:
            for cell in self._cells_without_a_card([cell for cell, _ in listed]):
                cells.setdefault(cell.id, cell)
        return list(cells.values())

    def _listed_cells(self) -> Iterator[tuple[Cell, Source]]:
        """Yield the cells of `devices` or of the flags, less those that are excluded."""
        flags = self.request.flags
        for source in self.listed_sources():
            cells = list(self._cells_of(source))
            kept = [cell for cell in cells if not self._excluded.matches(cell)]
            if not kept and flags.device and named_toolkits(flags):  # what flags name in full always gets an answer
                kept = cells
            yield from ((cell, source) for cell in kept)

    def _cells_without_a_card(self, listed: list[Cell]) -> Iterator[Cell]:
        """Yield cells that will end `untested` for each named toolkit that `auto` would otherwise skip in silence."""
        matrix = self.request.matrix
        flags = self.request.flags
        if not self.host_vendors:
            for location, include in self.includes:
                autos = filter(is_auto, device_entries_of(include))
                named = named_toolkits(include) or named_toolkits(matrix)
                for entry, toolkit in itertools.product(autos, self._with_labelled(named, include)):
                    for device in self._any_card(entry, toolkit):
                        source = Source(device, toolkit, location, include, only_labelled=toolkit not in named)
                        yield from map(_as_unmade, self._cells_of(source))
        elif flags.device:  # the flags have narrowed the run to the cards at hand
            return
        # The cells of a card that is named and absent are `untested` themselves.
        covered = self.host_vendors | {cell.device.vendor for cell in listed if cell.expect != "fail"}
        named = named_toolkits(flags) or named_toolkits(matrix)
        toolkits = [toolkit for toolkit in self._with_labelled(named) if VENDOR_OF[toolkit].name not in covered]
        for toolkit, entry in itertools.product(toolkits, filter(is_auto, self.device_entries)):
            for device in self._any_card(entry, toolkit):
                cells = self._cells_of(Source(device, toolkit, only_labelled=toolkit not in named))
                yield from (_as_unmade(cell) for cell in cells if not self._excluded.matches(cell))

    def _target_cells(self) -> Iterator[tuple[Cell, Source]]:
        """Yield each target's cells: one on each device, in each mode."""
        flags = self.request.flags
        for target, label, location in self._targets():
            stack = self.stack_in(target)
            devices = []
            for index, entry in enumerate(self.device_entries):
                # The user did not name the target's toolkit, so it does not vouch for an unknown name in a flag.
                is_named = flags.device and not is_auto(entry) and entry.name.strip().lower() != ANY_DEVICE
                toolkits = [stack.toolkit] if stack and not is_named else []
                devices += self._devices(entry, self._place_of_device(index), toolkits)
            unmade = []
            if stack and stack.toolkit != "cpu" and all(one.vendor == "cpu" for one in devices):
                autos = filter(is_auto, self.device_entries)
                unmade = [device for entry in autos for device in self._any_card(entry, stack.toolkit)]
            elif flags.targets and not flags.device and not self.request.matrix.devices:
                devices = [one for one in devices if one.vendor != "cpu"] or devices  # `check` is about the GPU
            modes: list[str | None] = [*self.request.matrix.modes]
            for device, mode in itertools.product([*devices, *unmade], modes or [None]):
                toolkit = VENDORS[device.vendor].toolkit
                source = Source(device, toolkit, location)
                unknown = new_stack(FROM_BASE, FROM_BASE, toolkit, "" if toolkit == "cpu" else FROM_BASE)
                cell = self._with_settings(Cell(device, stack or unknown, mode=mode, asked=(label,)), source)
                unbuilt = {name: getattr(Settings(), name) for name in BUILD_KEYS}
                settings = replace(cell.settings, target=target, **unbuilt)
                cell = replace(cell, settings=settings, name=f"{label}-{cell.name}" if cell.name else label)
                if not self._excluded.matches(cell):
                    yield _as_unmade(cell) if device in unmade else cell, source

    def _targets(self) -> Iterator[tuple[str, str, Location]]:
        """Yield the targets of `check`, or else the file's. Flags that name versions ask for built cells only."""
        request = self.request
        for written in request.flags.targets:
            yield *target_at(Path.cwd(), written, lambda _, cause, fix: InputError(cause, fix)), ()
        if not request.flags.targets and not request.flags.named_axes():
            for index, written in enumerate(request.matrix.targets):
                location = ("targets", index)
                yield *target_at(request.folder, written, request.mistake_at(location)), location

    @property
    def builds(self) -> bool:
        """Tell whether `devices` get built cells. Beside targets, they do only if something describes a stack."""
        matrix = self.request.matrix
        flags = self.request.flags
        describes = matrix.named_axes() or matrix.model_fields_set & BUILD_KEYS
        by_flags = flags.named_axes() or flags.base_image or flags.project
        return not flags.targets and bool(describes or by_flags or not matrix.targets)

    # Step 1: devices and toolkits

    @property
    def device_entries(self) -> list[DeviceEntry]:
        """The entries of --device, or else of `devices`, or else the default ones."""
        matrix = self.request.matrix
        flags = self.request.flags
        if flags.device or self._toolkits_by_flags:
            return flags.device
        has_only_included = matrix.include and not (named_toolkits(matrix) or matrix.targets or flags.targets)
        if matrix.devices or has_only_included:
            return matrix.devices
        return [DeviceEntry(name="cpu"), DeviceEntry(name=AUTO)]

    @cached_property
    def _toolkits_by_flags(self) -> list[Toolkit]:
        """The toolkits that flags name. Where nothing names a device, the labels of --torch count as such flags."""
        flags = self.request.flags
        matrix = self.request.matrix
        labelled = labelled_toolkits([flags])
        is_all_for_gpus = "cpu" not in labelled and all("+" in torch for torch in torches_of([flags]))
        has_devices = flags.device or matrix.devices or matrix.include
        return named_toolkits(flags) or (labelled if is_all_for_gpus and not has_devices else [])

    @property
    def includes(self) -> list[tuple[Location, Include]]:
        """The entries of `include`. A flag that names a device or a toolkit sets them aside."""
        flags = self.request.flags
        entries = [] if flags.device or flags.targets or named_toolkits(flags) else self.request.matrix.include
        return [(("include", index), entry) for index, entry in enumerate(entries)]

    @cached_property
    def host_vendors(self) -> set[VendorName]:
        """The vendors of the cards that `auto` stands for."""
        return {device.vendor for device in self._devices(DeviceEntry(name=AUTO), "", [])}

    def listed_sources(self) -> Iterator[Source]:
        """Pair each listed device with the toolkits that the flags name, or else with its vendor's."""
        flags = self.request.flags
        if not self.builds:
            return
        toolkits = self._toolkits_by_flags
        refuse_contradiction(self._layers(None), partial(self._place_of_layer, ("torch",)))
        if toolkits and not flags.device:
            auto = DeviceEntry(name=AUTO)
            at_hand = self._devices(auto, "", []) if self.to_run else []
            for toolkit in toolkits:
                fitting = [device for device in at_hand if device.vendor == VENDOR_OF[toolkit].name]
                yield from (Source(device, toolkit) for device in fitting or self._any_card(auto, toolkit))
        listed: dict[Device, tuple[Device, Location]] = {}
        by_name: set[Device] = set()
        for index, entry in enumerate(self.device_entries):
            for device in self._devices(entry, self._place_of_device(index), toolkits):
                if device not in listed or not is_auto(entry):  # an entry by name replaces `auto`'s, to add a price
                    listed[device] = device, ("devices", index)
                if not is_auto(entry):
                    by_name.add(device)
        sources = [
            Source(device, toolkit, location)
            for device, location in listed.values()
            for toolkit in toolkits or [VENDORS[device.vendor].toolkit]
        ]
        yield from sources
        if not toolkits:
            awaits_a_card = not flags.device and any(map(is_auto, self.device_entries))
            yield from self._for_other_labels(sources, by_name, awaits_a_card)

    def included_sources(self) -> Iterator[Source]:
        """Pair each included device with the toolkits that its entry names, or else with its vendor's."""
        for location, include in self.includes:
            toolkits = named_toolkits(include)
            refuse_contradiction(self._layers(include), partial(self._place_of_layer, location))
            sources = [
                Source(device, toolkit, location, include)
                for entry in device_entries_of(include)
                for device in self._devices(entry, self.request.document.place(location), toolkits, include)
                for toolkit in toolkits or [VENDORS[device.vendor].toolkit]
            ]
            yield from sources
            if not toolkits:
                is_inherited = not torches_of([include])  # then the labels are meant for other cells too
                yield from self._for_other_labels(sources, [source.device for source in sources], is_inherited)

    def _for_other_labels(
        self, sources: list[Source], by_name: Collection[Device], only_if_idle: bool
    ) -> Iterator[Source]:
        """Pair devices with the toolkits that only torch's labels name, so that none of either is dropped in silence.

        A named device that would have no torch takes every label. Unless `only_if_idle`, every device takes a label
        that is for none of them. The CPU can run any build, and another vendor's card is then `incompatible`.
        """
        taken = {source.toolkit for source in sources}
        for source in sources:
            if labelled := labelled_toolkits(self._layers(source.include)):
                is_idle = source.device in by_name and not any(self._axes_of(source))
                for toolkit in labelled:
                    if toolkit != source.toolkit and (is_idle or not (only_if_idle or toolkit in taken)):
                        yield replace(source, toolkit=toolkit, only_labelled=True)

    def _layers(self, include: Include | None) -> list[Axes]:
        return [self.request.matrix, *([include] if include else []), self.request.flags]

    def _place_of_layer(self, location: Location, layer: Axes) -> str:
        if layer is self.request.flags:
            return f"--{next(name for name in layer.named_axes() if axis_of(name).toolkit)}"
        return self.request.document.place(("torch",) if layer is self.request.matrix else location)

    def _with_labelled(self, named: list[Toolkit], include: Include | None = None) -> list[Toolkit]:
        """Return the toolkits that are named, and then those of the GPUs that torch's labels name."""
        labelled = labelled_toolkits(self._layers(include))
        return [*named, *(toolkit for toolkit in labelled if toolkit not in ("cpu", *named))]

    def _devices(
        self, entry: DeviceEntry, place: str, toolkits: list[Toolkit], include: Include | None = None
    ) -> list[Device]:
        """Return the devices that an entry stands for. `toolkits` are those that are named beside it."""
        beside = toolkits or self._with_labelled([], include)
        assumed = VENDOR_OF[beside[0]].name if len(beside) == 1 else None
        devices = resolve_device(entry, place, self._described, self.host, assumed)
        if self.for_any_host and is_auto(entry):
            for toolkit in toolkits or self._with_labelled(named_toolkits(self.request.matrix), include):
                devices.append(Device(ANY_DEVICE, VENDOR_OF[toolkit].name))
        return self._on_each_driver(devices)

    @cached_property
    def _described(self) -> dict[str, CardEntry]:
        return {name_key(card.name): card for card in reversed(self.request.matrix.cards)}  # the first one wins

    def _place_of_device(self, index: int) -> str:
        return "--device" if self.request.flags.device else self.request.document.place(("devices", index))

    def _any_card(self, entry: DeviceEntry, toolkit: Toolkit) -> list[Device]:
        return self._on_each_driver(
            [Device(ANY_DEVICE, VENDOR_OF[toolkit].name, entry.count, entry.driver, nodes=entry.nodes)]
        )

    def _on_each_driver(self, devices: list[Device]) -> list[Device]:
        drivers = self.request.flags.driver
        devices = [
            replace(device, driver=driver)
            for device in devices
            for driver in (drivers if drivers and device.vendor != "cpu" else [device.driver])
        ]
        for device in devices:
            if device.driver and (mistake := rules_of(VENDORS[device.vendor].toolkit).driver_mistake(device.driver)):
                cause, fix = mistake
                raise InputError(f"{'--driver' if drivers else '`driver`'}: {cause}", fix)
        return devices

    # Step 2: axes and modes

    def bare_cells(self, source: Source) -> Iterator[Cell]:
        """Yield a source's cells without their settings, and with the catalog's default for what was left out."""
        include = source.include
        modes: list[str | None] = [*(include.mode if include and include.mode else self.request.matrix.modes)]
        for axes, is_labelled in self._axes_of(source):
            unnamed = frozenset(AXES.keys() - axes.keys())
            cell_with = partial(Cell, source.device, python_is_default="python" in unnamed, unnamed=unnamed)
            installed = self.installed
            if is_labelled and installed and installed.toolkit != source.toolkit:  # it must not replace the label's
                installed = None
            for asked, stack in stacks_for(source.toolkit, axes, installed):
                for mode in modes or [None]:
                    if next(self._cell_counter) > CELL_LIMIT:
                        cause = f"this makes over {CELL_LIMIT:,} cells, counting those that are excluded."
                        raise self.request.document.error((), cause, "Split the matrix.")
                    yield cell_with(stack, mode=mode, asked=(asked,))

    def _axes_of(self, source: Source) -> Iterator[tuple[dict[str, list[str]], bool]]:
        """Yield the versions to multiply for a source, as `without_labels` does."""
        layers = self._layers(source.include)
        axes = layers[0].named_axes()
        if VENDOR_OF[source.toolkit].torch_from_base:  # the top level's Python and torch are meant for other cells
            axes = {name: versions for name, versions in axes.items() if name not in ("python", "torch")}
        for layer in layers[1:]:
            axes |= layer.named_axes()
        return without_labels(axes, source.toolkit, layers, source.only_labelled)

    @cached_property
    def _cell_counter(self) -> Iterator[int]:
        return itertools.count(1)

    # Step 3: the versions that were left out

    def _cells_of(self, source: Source) -> Iterator[Cell]:
        for bare in self.bare_cells(source):
            cell = self._finished(bare, source)
            if not self.installed and (pinned := within_pins(bare, cell, self._system(cell))):
                cell = self._finished(pinned, replace(source, toolkit=pinned.stack.toolkit))
            yield cell

    def _system(self, cell: Cell) -> str:
        return self.request.flags.os or system_for(cell.stack.toolkit, this_system())

    def _finished(self, bare: Cell, source: Source) -> Cell:
        toolkit = source.toolkit
        if VENDOR_OF[toolkit].toolkit_in_wheels and toolkit in bare.unnamed and not self.installed:
            return self._with_stack_for_card(bare, source)
        if locked := self.locked.get(bare.asked[0]):
            return self._with_settings(replace(bare, stack=locked), source)
        if toolkit != "cpu" or "torch" not in bare.unnamed or self.installed:
            return self._with_settings(bare, source)
        default = replace(bare, torch_is_default=True)
        cell = self._with_settings(default, source)
        if self.cpu_torch and (torch := self.cpu_torch(cell)):  # the release that this host can fetch
            cell = self._with_settings(replace(default, stack=bare.stack.with_version("torch", torch)), source)
        return cell

    def _with_stack_for_card(self, bare: Cell, source: Source) -> Cell:
        """Finish a cell that names no toolkit version, with the lock's stack or else the best for its card."""
        asked = f"{bare.asked[0]}{FOR_DEVICE}{source.device.name} {bare.mode or ''}".strip()
        locked = self.locked.get(asked)
        bare = replace(bare, stack=locked or bare.stack, asked=(asked,))
        cell = self._with_settings(bare, source)
        torch = bare.stack.torch if locked or "torch" not in bare.unnamed else None
        python = bare.stack.python if locked or "python" not in bare.unnamed else None
        if not self.choose or not (chosen := self.choose(cell, torch, python)):
            return cell
        stack, needed = chosen
        # The choice is of torch's build, perhaps for another toolkit. Packages that it says nothing of stay as asked.
        for name, version in bare.stack.extras:
            if name not in stack.versions and axis_of(name).toolkit in (None, stack.toolkit):
                stack = stack.with_version(name, version)
        # A locked stack stays, but still gets the settings that it needs.
        return self._with_settings(replace(bare, stack=stack), source, needed) if locked in (None, stack) else cell

    # Step 4: settings

    def _with_settings(self, cell: Cell, source: Source, needed: Layer | None = None) -> Cell:
        """Apply what the stack needs, then the top level, mode, `include`, `overrides` and flags. Later wins."""
        matrix = self.request.matrix
        layers: list[tuple[Location, RuntimeLayer]] = [((), needed)] if needed else []
        layers.append(((), matrix))
        if cell.mode:
            layers.append((("modes", cell.mode), matrix.modes[cell.mode]))
        if source.include:
            layers.append((source.location, source.include))
        layers += [(("overrides", index), matrix.overrides[index]) for index in self._overrides.matches(cell)]
        cell = apply_layers(cell, layers, self.request)
        if self.request.flags.base_image:
            cell = replace(cell, settings=replace(cell.settings, base=self.request.flags.base_image))
        if written := self.request.flags.project:
            project = project_at(Path.cwd(), written, lambda _, cause, fix: InputError(f"--project: {cause}", fix))
            cell = replace(cell, settings=replace(cell.settings, project=project))
        if needed and needed.packages:  # the user's own list would have replaced them
            packages = tuple(dict.fromkeys([*needed.packages, *cell.settings.packages]))
            cell = replace(cell, settings=replace(cell.settings, packages=packages))
        return cell

    @cached_property
    def _overrides(self) -> Matcher:
        return Matcher([override.match for override in self.request.matrix.overrides], self.host)

    @cached_property
    def _excluded(self) -> Matcher:
        return Matcher(self.request.matrix.exclude, self.host)


def _as_unmade(cell: Cell) -> Cell:
    vendor = VENDORS[cell.device.vendor]
    cause = f"{AXES[vendor.toolkit].label} was asked for, and `auto` found no {vendor.label} GPU."
    fix = "If there should be one, `gpumatrix doctor` says what is wrong. Otherwise name the card."
    return replace(cell, unmade=Unmade(cause, fix))
