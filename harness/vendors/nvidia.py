"""NVIDIA cards, through NVML or else nvidia-smi."""

import csv
from contextlib import suppress

from harness.domain.host import Card, PassThrough
from harness.vendors.vendor import Vendor, tool_output, visible


def from_nvml() -> list[Card]:
    import pynvml

    try:
        pynvml.nvmlInit()
        driver, count = pynvml.nvmlSystemGetDriverVersion(), pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError:
        return []
    cards = []
    for index in range(count):
        with suppress(pynvml.NVMLError):  # one lost card must not hide the others
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            capability = ".".join(map(str, pynvml.nvmlDeviceGetCudaComputeCapability(handle)))
            name, uuid = pynvml.nvmlDeviceGetName(handle), pynvml.nvmlDeviceGetUUID(handle)
            cards.append(Card("nvidia", name, index, capability, driver, uuid))
    pynvml.nvmlShutdown()
    return cards


def from_nvidia_smi() -> list[Card]:
    known_to_all = ["index", "uuid", "name", "driver_version"]
    for fields in ([*known_to_all, "compute_cap"], known_to_all):  # one unknown field fails the whole query
        output = tool_output("nvidia-smi", f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits")
        cards = []
        for cells in csv.reader(output.splitlines(), skipinitialspace=True):
            row = {field: cell for field, cell in zip(fields, cells, strict=False) if not cell.startswith("[")}
            if row.get("index", "").isdigit() and "name" in row:
                details = row.get("compute_cap"), row.get("driver_version"), row.get("uuid")
                cards.append(Card("nvidia", row["name"], int(row["index"]), *details))
        if cards:
            return cards
    return []


def address(card: Card) -> str:
    return card.uuid or str(card.index)


VENDOR = Vendor(
    label="NVIDIA",
    toolkit="cuda",
    detect=lambda: visible(from_nvml() or from_nvidia_smi(), "CUDA_VISIBLE_DEVICES"),
    pass_through=lambda card: PassThrough(nvidia_ids=(address(card),), env={"NVIDIA_VISIBLE_DEVICES": address(card)}),
    select=lambda card: {"CUDA_VISIBLE_DEVICES": address(card), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"},
    witness=lambda card, _env: {"device_uuid": card.uuid, "device_name": card.name},
)
