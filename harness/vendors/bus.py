"""The GPUs that are plugged in, whether or not a driver has them."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from harness.domain.cell import VendorName
from harness.domain.host import this_system
from harness.vendors.vendor import Maker, on_host, read, tool_output

CLASSES = ("0x03", "0x12")  # display controllers, accelerators
QUERY = (
    "Get-CimInstance Win32_VideoController"
    " | Select-Object Name, PNPDeviceID, DriverVersion, ConfigManagerErrorCode | ConvertTo-Json"
)


@dataclass(frozen=True)
class Adapter:
    vendor: VendorName
    name: str
    driver: str | None  # Linux: the kernel module that has it. Windows: the version of its maker's driver


def is_wsl() -> bool:
    return "microsoft" in read(on_host("/proc/sys/kernel/osrelease")).lower()


def adapters(makers: Mapping[VendorName, Maker]) -> list[Adapter]:
    """Under WSL, those of Windows: its own bus shows none."""
    vendors = {maker.pci_id: name for name, maker in makers.items()}
    return _of_windows(vendors) if this_system() == "windows" or is_wsl() else _on_pci(vendors)


def _on_pci(vendors: Mapping[str, VendorName]) -> list[Adapter]:
    found = []
    for device in sorted(on_host("/sys/bus/pci/devices").glob("*")):
        maker, model = (read(device / name).removeprefix("0x") for name in ("vendor", "device"))
        if maker in vendors and read(device / "class").startswith(CLASSES):
            driver = (device / "driver").resolve().name if (device / "driver").exists() else None
            found.append(Adapter(vendors[maker], f"PCI device {maker}:{model} at {device.name}", driver))
    return found


def _of_windows(vendors: Mapping[str, VendorName]) -> list[Adapter]:
    found = []
    with suppress(ValueError, KeyError, TypeError):
        rows = json.loads(tool_output("powershell.exe", "-NoProfile", "-NonInteractive", "-Command", QUERY))
        for row in rows if isinstance(rows, list) else [rows]:  # one adapter comes without its list
            ids = re.search(r"ven_(\w{4})&dev_(\w{4})", str(row["PNPDeviceID"]).lower())
            if ids and ids[1] in vendors:
                is_generic = not row["Name"] or "Microsoft" in row["Name"]  # the Basic Display Adapter
                name = f"PCI device {ids[1]}:{ids[2]}" if is_generic else str(row["Name"]).strip()
                works = not is_generic and not row["ConfigManagerErrorCode"]
                found.append(Adapter(vendors[ids[1]], name, str(row["DriverVersion"]) if works else None))
    return found
