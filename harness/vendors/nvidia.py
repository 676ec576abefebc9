"""NVIDIA cards, through NVML or else nvidia-smi."""

import csv
from collections.abc import Sequence
from contextlib import suppress

from harness.domain.host import Card, PassThrough, Reading, Usage, this_system
from harness.vendors.vendor import HERE, FromInside, Machine, Maker, Vendor, tool_complaint, tool_output

IN_BUS_ORDER = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}  # as the driver counts; CUDA's own order is the fastest first
THROTTLES = {"SwPowerCap": "power", "HwPowerBrakeSlowdown": "power", "HwSlowdown": "hardware slowdown"}
THROTTLES |= {"SwThermalSlowdown": "heat", "HwThermalSlowdown": "heat"}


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


def from_nvidia_smi(machine: Machine = HERE) -> list[Card]:
    known_to_all = ["index", "uuid", "name", "driver_version"]
    for fields in ([*known_to_all, "compute_cap"], known_to_all):  # one unknown field fails the whole query
        output = machine.output("nvidia-smi", f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits")
        cards = []
        for cells in csv.reader(output.splitlines(), skipinitialspace=True):
            row = {field: cell for field, cell in zip(fields, cells, strict=False) if not cell.startswith("[")}
            if row.get("index", "").isdigit() and "name" in row:
                details = row.get("compute_cap"), row.get("driver_version"), row.get("uuid")
                cards.append(Card("nvidia", row["name"], int(row["index"]), *details))
        if cards:
            return cards
    return []


def complaint() -> str:
    """Why the driver lists no card, in its own words."""
    import pynvml

    said = tool_complaint("nvidia-smi")
    try:
        pynvml.nvmlInit()
        pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        return said or ("" if error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND else f"NVML: {error}")
    return said


def addresses(cards: Sequence[Card]) -> tuple[str, ...]:
    return tuple(card.uuid or str(card.index) for card in cards)


def pass_through(cards: Sequence[Card]) -> PassThrough:
    return PassThrough(addresses(cards), env={"NVIDIA_VISIBLE_DEVICES": ",".join(addresses(cards)), **IN_BUS_ORDER})


def sense(card: Card) -> Reading:
    import pynvml

    celsius, throttled_by = None, None
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(card.index)
            with suppress(pynvml.NVMLError):
                celsius = float(pynvml.nvmlDeviceGetTemperature(handle, pynvml.NVML_TEMPERATURE_GPU))
            bits = pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle)
            active = (name for name in THROTTLES if bits & getattr(pynvml, f"nvmlClocksThrottleReason{name}"))
            throttled_by = tuple(sorted({THROTTLES[name] for name in active}))
        finally:
            pynvml.nvmlShutdown()
    return Reading(celsius, throttled_by)


def usage(card: Card) -> Usage:
    import pynvml

    busy_share, processes = None, None
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(card.index)
            with suppress(pynvml.NVMLError):
                busy_share = pynvml.nvmlDeviceGetUtilizationRates(handle).gpu / 100
            if this_system() != "windows":  # there every program with a window counts
                try:
                    processes = len(pynvml.nvmlDeviceGetComputeRunningProcesses(handle))
                except pynvml.NVMLError_FunctionNotFound:  # the binding asks only in the way of newer drivers
                    query = ("--query-compute-apps=pid", "--format=csv,noheader", f"--id={card.index}")
                    processes = len(tool_output("nvidia-smi", *query).split())
        finally:
            pynvml.nvmlShutdown()
    return Usage(busy_share, processes)


EVERY_CARD = PassThrough(("all",), env={"NVIDIA_VISIBLE_DEVICES": "all"})
MAKER = Maker(
    pci_id="10de",
    module="nvidia",
    measure="compute capability",
    install="Install NVIDIA's driver and reboot: `sudo ubuntu-drivers install`, or `sudo apt install nvidia-driver`.",
    unreached="In a container, start it with `--gpus all`. On a host, reinstall the driver's libraries and tools.",
    under_wsl="Update the Windows driver, and install none inside WSL2. Then `export PATH=$PATH:/usr/lib/wsl/lib`.",
)
VENDOR = Vendor(
    label="NVIDIA",
    toolkit="cuda",
    listed=lambda: from_nvml() or from_nvidia_smi(),
    hidden_by=(("CUDA_VISIBLE_DEVICES",),),
    pass_through=pass_through,
    select=lambda cards, _env: {"CUDA_VISIBLE_DEVICES": ",".join(addresses(cards)), **IN_BUS_ORDER},
    witness=lambda card, _env: {"uuid": card.uuid, "name": card.name},
    sense=sense,
    usage=usage,
    from_inside=FromInside(EVERY_CARD, from_nvidia_smi, "/sys/module/nvidia"),
    maker=MAKER,
)
