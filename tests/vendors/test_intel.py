"""Intel's cards on made-up hosts: detection, selection, `doctor`, `plan` and `explain`. No real card is involved."""

import json
import os
from dataclasses import replace
from pathlib import Path

import pytest
from support import ids, put_tool, write

import harness
from harness.commands import doctor
from harness.envs.docker.devices import variables_inside
from harness.envs.installed import stack_from
from harness.envs.on_host import cell_variables
from harness.model.answers import EngineFacts, Interpreter
from harness.model.cell import Cell, Device, Stack
from harness.model.errors import InputError
from harness.model.progress import Log, Progress
from harness.vendors import VENDORS, machine
from harness.vendors.card_names import (
    _cards,
    architecture_of,
    canonical_name,
    named_architecture,
    names_card,
    plain_name,
    vendor_of,
)
from harness.vendors.cards import find_cards
from harness.vendors.catalog import read_data
from harness.vendors.intel import cards as intel
from harness.vendors.nvidia import cards as nvidia

B580, A770, MAX_1550, LUNAR_LAKE, UHD_770, UHD_630 = "e20b", "56a0", "0bd5", "64a0", "4680", "3e92"
IN_PROCESSOR = "0000:00:02.0"
CELL = Cell(Device("Arc B580", "intel"), Stack("3.11", "2.13.0", "xpu", "bundled"))


@pytest.fixture(autouse=True)
def bare_host(tmp_path, monkeypatch):
    python = Interpreter(path="python", version="3.11", on_path=True, of_gpumatrix="python")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr(machine, "ROOT", tmp_path)
    monkeypatch.setattr(nvidia, "from_nvml", list)
    monkeypatch.setattr(doctor, "engine_facts", lambda: EngineFacts(trouble="none"))
    monkeypatch.setattr(doctor, "users_python", lambda: (python, None))
    monkeypatch.setattr(doctor, "_free_gigabytes", lambda *_: {"cache": 100})
    monkeypatch.setattr(doctor, "missing_on_host", lambda *_: None)
    for name in [name for name in os.environ if name.endswith("_VISIBLE_DEVICES")]:
        monkeypatch.delenv(name)


def plug(model, address="0000:03:00.0", driver="xe", kind="0x030000"):
    folder = Path("sys/bus/pci/devices", address)
    for name, value in (("vendor", "0x8086"), ("device", f"0x{model}"), ("class", kind)):
        write(folder / name, value)
    if driver:
        (folder / "driver").symlink_to(write(f"sys/bus/pci/drivers/{driver}/bind", "").parent.absolute())
        node = f"renderD{128 + len(list(Path('sys/class/drm').glob('*')))}"
        facts = f"DRIVER={driver}\nPCI_ID=8086:{model.upper()}\nPCI_SLOT_NAME={address}\n"
        write(f"sys/class/drm/{node}/device/uevent", facts)
        write(f"dev/dri/{node}", "")


def predicted(device, **flags):
    (cell,) = harness.plan(harness.Options(device=[device], **flags))
    return cell


def test_discrete_cards_come_first_in_the_order_of_the_bus_as_the_driver_counts_them():
    plug(LUNAR_LAKE, IN_PROCESSOR), plug(B580, "0000:08:00.0"), plug(A770, "0000:03:00.0", "i915")
    assert [(card.index, card.name, card.architecture, card.render_node) for card in intel.listed()] == [
        (0, "Intel Arc A770", "dg2", "/dev/dri/renderD130"),
        (1, "Intel Arc B580", "bmg", "/dev/dri/renderD129"),
        (2, "Intel Arc Lunar Lake", "lnl", "/dev/dri/renderD128"),
    ]
    assert ids(device=["auto"], host=find_cards(), torch=["2.13"]) == [
        "arc-a770-xpu-torch2.13.0-py3.11",
        "arc-b580-xpu-torch2.13.0-py3.11",
    ]


@pytest.mark.parametrize(("model", "driver"), [(UHD_630, "i915"), (UHD_770, None), (LUNAR_LAKE, "xe"), ("ffff", "xe")])
@pytest.mark.parametrize("has_geforce", [True, False])
def test_a_gpu_in_the_processor_adds_no_cell_and_blocks_nothing(model, driver, has_geforce, monkeypatch):
    plug(model, IN_PROCESSOR, driver), plug("643e", "0000:00:0b.0", None, kind="0x120000")  # the second is an NPU
    if has_geforce:
        put_tool("bin", "nvidia-smi", "echo '0, GPU-aa, NVIDIA GeForce RTX 4090, 580.95, 8.9'")
    monkeypatch.setattr(machine.os, "access", lambda path, mode: "renderD" not in str(path))  # not in `render`
    assert [name[:8] for name in ids(device=["auto"], host=find_cards())] == ["rtx-4090"] * has_geforce
    assert [problem.cause for problem in harness.doctor().findings if problem.blocks] == []


def test_doctor_gives_a_card_its_stack_and_misses_one_without_a_driver():
    plug(B580)
    checkup = harness.doctor()
    assert checkup.findings == [] and checkup.devices[1].stack.startswith("torch 2.")
    plug(A770, "0000:09:00.0", None)
    (problem,) = harness.doctor().findings
    assert problem.blocks and "8086:56a0" in problem.cause and "i915 or xe" in problem.fix


def test_a_card_that_is_newer_than_the_catalog_is_tried():
    plug("e2ff")
    assert ids(device=["auto"], host=find_cards(), torch=["2.13"]) == ["8086-e2ff-xpu-torch2.13.0-py3.11"]
    assert predicted("auto").prediction == "unknown"


@pytest.mark.parametrize(
    ("variable", "value", "left"),
    [("ZE_AFFINITY_MASK", "1", [1]), ("ZE_AFFINITY_MASK", "", [0, 1]), ("ONEAPI_DEVICE_SELECTOR", "level_zero:1", [1])],
)
def test_the_variables_that_hide_cards_are_obeyed_and_then_replaced(variable, value, left, monkeypatch):
    plug(A770), plug(B580, "0000:08:00.0")
    monkeypatch.setenv(variable, value)
    cards = VENDORS["intel"].cards.detect()
    assert [card.index for card in cards] == left
    inherited = {variable: value, "PYTORCH_ENABLE_XPU_FALLBACK": "1"}
    env = cell_variables(inherited, CELL, cards[-1:], Log(Progress()))
    assert env == {"ZE_AFFINITY_MASK": "1", "ZE_FLAT_DEVICE_HIERARCHY": "FLAT"}


def test_a_container_gets_only_its_cards_file_and_of_a_max_card_only_its_stack():
    plug(MAX_1550, "0000:29:00.0"), plug(MAX_1550, "0000:3a:00.0")
    cards = intel.listed()
    assert [card.index for card in cards] == [0, 1, 2, 3]
    assert intel.CARDS.pass_through(cards[3:]).device_files == ("/dev/dri/renderD129",)
    assert variables_inside(CELL, cards[3:])["ZE_AFFINITY_MASK"] == "1"
    assert variables_inside(CELL, cards[1:3])["ZE_AFFINITY_MASK"] == "1,2"
    Path("dev/dri/renderD128").unlink()  # as inside a container, whose /sys still shows both
    assert [(card.index, card.render_node[-3:]) for card in intel.listed()] == [(0, "129"), (1, "129")]


def test_windows_lists_the_card_and_gives_it_to_no_container(monkeypatch):
    rows = [
        {
            "Name": name,
            "PNPDeviceID": f"PCI\\VEN_8086&DEV_{model}",
            "DriverVersion": "32",
            "ConfigManagerErrorCode": 0,
        }
        for name, model in (("Intel(R) UHD Graphics 770", "4680"), ("Intel(R) Arc(TM) B580 Graphics", "E20B"))
    ]
    put_tool("bin", "powershell.exe", f"printf %s '{json.dumps(rows)}'")
    for module in (machine, intel):
        monkeypatch.setattr(module, "this_system", lambda: "windows")
    (card,) = intel.listed()
    assert (card.name, card.index, card.driver, card.integrated) == ("Intel Arc B580", 0, "32", False)
    assert "venv" in intel.CARDS.why_no_containers().fix
    assert intel.CARDS.pass_through([replace(card, is_remote=True, render_node="/dev/dri/renderD128")]).device_files


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("Arc B580", ["b580", "arcb580", "Intel(R) Arc(TM) B580 Graphics", "intel-arc-b580"]),
        ("Arc A770", ["A770", plain_name("Intel Corporation DG2 [Arc A770] (rev 08)")]),
        ("Arc Pro B60", ["B60", "pro b60", "Intel(R) Arc(TM) Pro B60 Graphics"]),
        ("Data Center Max 1550", ["Max 1550", "max1550", "Intel(R) Data Center GPU Max 1550"]),
        ("Arc Lunar Lake", ["Arc 140V", "Intel(R) Arc(TM) 130V GPU (16GB)", "lunar lake"]),
        ("Iris Xe", ["Intel(R) Iris(R) Xe Graphics"]),
        ("UHD 630", ["Intel(R) UHD Graphics 630"]),
    ],
)
def test_each_way_to_write_a_card_gives_one_name(name, written):
    assert {(canonical_name(one), vendor_of(one)) for one in written} == {(name, "intel")}


def test_no_cards_name_is_read_as_an_architecture():
    assert [card.name for card in _cards().values() if named_architecture(card.name)] == []
    assert architecture_of("H100 NVL 94GB") == "9.0"


def test_each_listed_card_answers_to_its_own_name_and_takes_no_other_makers():
    for name in read_data("models.yaml", "intel"):
        assert architecture_of(name) and names_card(canonical_name(f"Intel {name}"), f"Intel {name}"), name
    assert not names_card("A770", "Intel Arc A770M") and not names_card("Arc Pro A60", "Intel Arc Pro A60M")
    assert {vendor_of(name) for name in ("A40", "A30", "B200", "Tesla M4", "RTX A500")} == {"nvidia"}


@pytest.mark.parametrize(
    ("device", "flags", "prediction", "why"),
    [
        ("B580", {}, "compatible", "validates bmg"),
        ("B580", {"os": "windows", "torch": ["2.8.0+xpu"]}, "compatible", "validates bmg"),
        ("B580", {"torch": ["2.6"]}, "unknown", "from torch 2.7"),
        ("A770", {"torch": ["2.5"]}, "incompatible", "does not bring"),
        ("B580", {"cuda": ["12.8"]}, "incompatible", "Intel cards need XPU"),
        ("B580", {"os": "macos"}, "incompatible", "macOS"),
        ("Max 1100", {"os": "windows"}, "incompatible", "only on Linux"),
        ("Flex 170", {}, "unknown", "validates no release"),
        ("UHD 630", {}, "incompatible", "older than the Arc A-series"),
    ],
)
def test_plan_holds_the_build_against_the_card_and_the_system(device, flags, prediction, why):
    cell = predicted(device, **flags)
    assert cell.prediction == prediction and why in " ".join(cell.reasons)


def test_a_cell_may_neither_ask_for_the_fall_back_nor_number_the_toolkit():
    write("matrix.yaml", "env: {PYTORCH_ENABLE_XPU_FALLBACK: 1}")
    assert predicted("B580").prediction == "incompatible"
    with pytest.raises(InputError, match="XPU has no version but torch's"):
        predicted("B580", xpu=["2025.1"])


def test_an_installed_xpu_build_is_recognised():
    text = "__version__ = '2.8.0+xpu'\ncuda: Optional[str] = None\nxpu: Optional[str] = '20250101'\n"
    assert stack_from(text, lambda _: False, "3.11").id == "xpu-torch2.8.0-py3.11"


def test_explain_holds_the_pastes_torch_against_its_card():
    paste = "PyTorch version: 2.8.0+{}\nOS: Ubuntu 24.04\nIntel GPU models detected:\n* Intel(R) Arc(TM) {} Graphics"
    (finding,) = harness.explain(paste.format("cpu", "B580")).findings
    assert "whl/xpu" in finding.command
    assert harness.explain(paste.format("xpu", "B580")).findings == []
    assert harness.explain(paste.format("cpu", "140V")).findings == []


@pytest.mark.parametrize(
    ("flags", "why"), [({"os": "windows"}, "no container gets"), ({"python": ["3.11"]}, "has Python 3.14, not 3.11")]
)
def test_plan_rules_out_a_container_that_cannot_have_the_card_or_the_python(flags, why):
    def planned(runner, **more):
        (cell,) = harness.plan(harness.Options(device=["B580"], torch=["2.13"], runner=runner, **more))
        return cell

    refused = planned("docker", **flags)
    assert refused.prediction == "incompatible" and why in refused.reasons[0] and "--runner venv" in refused.command
    assert planned("venv", **flags).prediction == planned("docker").prediction == "compatible"
