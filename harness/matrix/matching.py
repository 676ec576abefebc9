"""Finds the entries of `exclude` and `overrides` that a cell fits."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import and_, or_
from typing import Any

from harness.matrix.axes import AUTO, joined, names_a_kind, same_name
from harness.matrix.schema import Match
from harness.model.card import Card
from harness.model.cell import ANY_DEVICE, PLUS, Cell, Device, VendorName
from harness.model.versions import covers, parts
from harness.vendors import AXES, axis_of, stack_of
from harness.vendors.card_names import architecture_of, names_card, other_maker, vendor_of
from harness.vendors.torch_builds import has_label, split_label

VARIED = "vary "  # before a package's name among an entry's keys, since a package may be called `mode`
EXACT_KEYS = ("mode", "count", "nodes")

Entries = int  # a set of entries, with a bit for each index. Thousands of Python's sets would take gigabytes.


def has_version(versions: Mapping[str, str], name: str, wanted: str) -> bool:
    """Tell whether a stack's versions, such as a result's `declared`, have the one that is wanted on an axis."""
    label = None
    if name == "torch":
        wanted, label = split_label(wanted)
    return axis_of(name).matches(wanted, versions.get(name)) and (not label or has_label(stack_of(versions), label))


class Matcher:
    """A cell fits an entry if it fits each of the entry's keys.

    A matrix may have thousands of both. So the entries that allow a value are worked out once, and a cell's are those
    that allow all of its values.
    """

    def __init__(self, entries: Sequence[Match], host: Sequence[Card]) -> None:
        self._host = host
        self._all: Entries = (1 << len(entries)) - 1
        self._naming: dict[str, dict[Any, Entries]] = defaultdict(lambda: defaultdict(int))  # by key, then by value
        for index, entry in enumerate(entries):
            wanted = {key: getattr(entry, key) for key in entry.model_fields_set - {"vary"}}
            for key, values in (wanted | {VARIED + name: versions for name, versions in entry.vary.items()}).items():
                for value in values:
                    self._naming[key][value] |= 1 << index
        self._without = {key: self._all & ~reduce(or_, named.values()) for key, named in self._naming.items()}
        self._versions = {
            key: _VersionIndex(named) for key, named in self._naming.items() if key not in ("device", *EXACT_KEYS)
        }
        self._known: dict[tuple[str, object], Entries] = {}

    def matches(self, cell: Cell, undecided: Collection[str] = (), surely: bool = False) -> list[int]:
        """Return the indexes of the entries that the cell fits, in order.

        The cell's values for the `undecided` keys depend on the host. An entry that names one counts if the cell may
        fit it, but not when `surely` is set.
        """
        device = cell.device
        values: dict[str, object] = dict(cell.stack.versions)
        values |= {"mode": cell.mode, "count": device.count, "nodes": device.nodes, "driver": device.driver}
        values |= {VARIED + name: version for name, version in cell.stack.extras}
        values["device"] = replace(device, driver=None)  # so that a card's name is read once for all its drivers
        # A label in `torch` is held against the toolkit too.
        toolkit_version = None if cell.stack.toolkit in undecided else cell.stack.toolkit_version
        values["torch"] = (cell.stack.torch, cell.stack.toolkit, toolkit_version, surely)
        allowed = []
        for key in self._naming:
            if key not in undecided:
                allowed.append(self._allowing(key, values.get(key)))
            elif surely:
                allowed.append(self._without[key])
            elif key == "device":  # the card is undecided, but its vendor is not
                allowed.append(self._allowing(key, device.vendor))
        return list(_indexes_of(reduce(and_, allowed, self._all)))

    def _allowing(self, key: str, value: Any) -> Entries:
        named = self._naming[key]
        if key in EXACT_KEYS:
            return self._without[key] | named.get(value, 0)
        if (key, value) not in self._known:
            candidates = named if key == "device" else self._versions[key].near(value[0] if key == "torch" else value)
            fitting = (named[wanted] for wanted in candidates if self._fits(key, wanted, value))
            self._known[key, value] = reduce(or_, fitting, self._without[key])
        return self._known[key, value]

    def _fits(self, key: str, wanted: str, value: Any) -> bool:
        if key == "torch":
            torch, toolkit, version, surely = value
            label = split_label(wanted)[1]
            if version is None:  # the host decides it
                version = label.version if label and not surely else ""
            return has_version({"torch": torch, toolkit: version}, key, wanted)
        if key in AXES or key.startswith(VARIED):
            return axis_of(key.removeprefix(VARIED)).matches(wanted, value)
        if key == "driver":
            return value is not None and covers(wanted, value)
        return self._names_device(wanted, value) if isinstance(value, Device) else _may_name_card_of(wanted, value)

    def _names_device(self, name: str, device: Device) -> bool:
        # Unlike cards match only as a whole list, since a setting that is meant for one can break the other.
        if device.members or PLUS in name:
            return same_name(joined(name.split(PLUS)), device.name)
        if name.lower() == AUTO:
            is_here = any(card.vendor != "cpu" and same_name(card.name, device.name) for card in self._host)
            return is_here or device.name == ANY_DEVICE
        return names_card(name, device.name, device.architecture or architecture_of(device.name))


class _VersionIndex:
    """Versions by their leading numbers. One can match another only if these agree as far as both go."""

    def __init__(self, versions: Collection[str]) -> None:
        self._exactly: dict[tuple[int, ...], list[str]] = defaultdict(list)
        self._starting_with: dict[tuple[int, ...], list[str]] = defaultdict(list)
        for version in versions:
            numbers = parts(version)
            self._exactly[numbers].append(version)
            for length in range(len(numbers) + 1):
                self._starting_with[numbers[:length]].append(version)

    def near(self, version: str | None) -> Iterator[str]:
        """Yield the versions that might match this one. For 12.8 those are words, 12, 12.8 and each 12.8.x."""
        numbers = parts(version or "")
        for length in range(len(numbers)):
            yield from self._exactly.get(numbers[:length], ())
        yield from self._starting_with.get(numbers, ())


def _indexes_of(entries: Entries) -> Iterator[int]:
    while entries:
        lowest = entries & -entries
        yield lowest.bit_length() - 1
        entries ^= lowest


def _may_name_card_of(name: str, vendor: VendorName) -> bool:
    """Tell whether the name could stand for one card of that vendor, which the catalog need not know."""
    is_a_card = PLUS not in name and name.lower() != "cpu" and not names_a_kind(name) and not other_maker(name)
    return is_a_card and vendor_of(name) in (None, vendor)
