"""Which `exclude` or `match` entries pick a cell."""

from collections.abc import Collection, Sequence
from functools import reduce
from operator import or_
from typing import Any

from harness.catalog.cards import architecture_of, names_card
from harness.domain.cell import ANY_DEVICE, PLUS, Cell, Device, VendorName
from harness.domain.host import Card
from harness.domain.versions import means
from harness.matrix.devices import AUTO, joined, may_be_of, same_name
from harness.matrix.schema import Axes, Match


class Rules:
    """Cells repeat few values, so each value is tried against the entries once. A bit stands for an entry."""

    def __init__(self, entries: Sequence[Match], host: Sequence[Card]) -> None:
        self.host, self.all = host, (1 << len(entries)) - 1
        self.naming: dict[str, dict[Any, int]] = {}  # by key, and the value that they name
        self.silent: dict[str, int] = {}
        self.fitting: dict[tuple[str, object], int] = {}
        for place, entry in enumerate(entries):
            for key in entry.model_fields_set:
                self.silent[key] = self.silent.get(key, self.all) & ~(1 << place)
                named = self.naming.setdefault(key, {})
                for value in getattr(entry, key):
                    named[value] = named.get(value, 0) | 1 << place

    def picking(self, cell: Cell, undecided: Collection[str] = (), surely: bool = False) -> list[int]:
        """Their places, in order. If some keys are `undecided`, those that may pick it, or those that `surely` do."""
        device, bits, places = cell.device, self.all, []
        facts = {"device": device, "count": device.count, "driver": device.driver, "mode": cell.mode}
        for key in self.naming:
            if key not in undecided:
                bits &= self._fitting(key, cell.stack.versions.get(key) if key in Axes.model_fields else facts[key])
            elif surely:
                bits &= self.silent[key]
            elif key == "device":
                bits &= self._of_vendor(device.vendor)
        while bits:
            places.append((bits & -bits).bit_length() - 1)
            bits &= bits - 1
        return places

    def _fitting(self, key: str, has: Any) -> int:
        if key in ("count", "mode"):
            return self.silent[key] | self.naming[key].get(has, 0)
        if (key, has) not in self.fitting:
            bits = self.silent[key]
            for wanted, entries in self.naming[key].items():
                if self._is_device(wanted, has) if key == "device" else means(key, wanted, has):
                    bits |= entries
            self.fitting[key, has] = bits
        return self.fitting[key, has]

    def _of_vendor(self, vendor: VendorName) -> int:
        """Those that some card of this vendor would fit."""
        if ("vendor", vendor) not in self.fitting:
            fitting = [entries for name, entries in self.naming["device"].items() if may_be_of(name, vendor)]
            self.fitting["vendor", vendor] = reduce(or_, fitting, self.silent["device"])
        return self.fitting["vendor", vendor]

    def _is_device(self, name: str, device: Device) -> bool:
        if device.members or PLUS in name:  # a setting for one card, such as an override, can break the other
            return same_name(joined(name.split(PLUS)), device.name)
        if name.lower() == AUTO:
            is_here = any(card.vendor != "cpu" and same_name(card.name, device.name) for card in self.host)
            return is_here or device.name == ANY_DEVICE
        return names_card(name, device.name, device.architecture or architecture_of(device.name))
