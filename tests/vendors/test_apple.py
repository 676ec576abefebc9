"""A made-up Mac: detection, `doctor`, `plan` and `explain`. No real Mac is involved."""

import platform
import shutil

import pytest
from support import ROOT, ids, put_tool, write

import harness
from harness.commands import doctor
from harness.envs.installed import stack_from
from harness.model import card as card_model
from harness.model.answers import EngineFacts, Interpreter
from harness.vendors import machine
from harness.vendors.card_names import canonical_name, names_card, vendor_of
from harness.vendors.cards import find_cards
from harness.vendors.cpu.cards import model_name
from harness.vendors.nvidia import cards as nvidia


@pytest.fixture
def mac(tmp_path, monkeypatch):
    python = Interpreter(path="python", version="3.11", on_path=True, of_gpumatrix="python")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setitem(card_model.SYSTEMS, "linux", "macos")
    monkeypatch.setattr(machine, "ROOT", tmp_path)
    monkeypatch.setattr(nvidia, "from_nvml", list)
    monkeypatch.setattr(doctor, "engine_facts", lambda: EngineFacts(trouble="none"))
    monkeypatch.setattr(doctor, "users_python", lambda: (python, None))
    monkeypatch.setattr(doctor, "_free_gigabytes", lambda *_: {"cache": 100})
    monkeypatch.setattr(doctor, "missing_on_host", lambda *_: None)  # as it is outside Linux

    def become(chip="Apple M3 Max", macos="15.5", is_virtual=0, python="arm64"):
        monkeypatch.setattr(platform, "machine", lambda: python)
        facts = {"machdep.cpu.brand_string": chip, "kern.osproductversion": macos, "kern.hv_vmm_present": is_virtual}
        facts |= {"hw.optional.arm64": 1} if "Apple" in chip else {}
        cases = "".join(f"{name}) echo '{value}';; " for name, value in facts.items())
        put_tool("usr/sbin", "sysctl", f"case $2 in {cases} *) exit 1;; esac")

    return become


def planned(**flags):
    return {cell.id: cell for cell in harness.plan(harness.Options(**flags))}


def test_the_default_matrix_on_a_mac_tests_its_cpu_and_gpu_and_rules_out_no_other_machines_card(mac):
    shutil.copy(ROOT / "matrix.yaml", ".")
    elsewhere = {name: cell.prediction for name, cell in planned(os="linux").items()}
    mac()
    here = {name: cell.prediction for name, cell in planned().items()}
    assert here.pop("m3-max-mps-torch2.13.0-py3.11") == here["cpu-cpu-torch2.13.0-py3.11"] == "compatible"
    assert here == {name: prediction for name, prediction in elsewhere.items() if "mps" not in name}
    assert model_name() == "Apple M3 Max"


@pytest.mark.parametrize(("macos", "torch"), [("12.7", "2.5.1"), ("13.6", "2.8.0"), ("14.5", "2.14.1")])
def test_an_older_macos_gets_the_newest_torch_that_it_can_run(mac, macos, torch):
    mac(macos=macos)
    assert list(planned(device=["auto"])) == [f"m3-max-mps-torch{torch}-py3.11"]
    checkup = harness.doctor()
    assert checkup.findings == [] and checkup.devices[1].stack.startswith(f"torch {torch}")


@pytest.mark.parametrize("facts", [{"chip": "Apple M1 (Virtual)", "is_virtual": 1}, {"chip": "Intel(R) Core(TM) i9"}])
def test_auto_leaves_out_a_virtual_mac_and_one_with_an_intel_processor(mac, facts):
    mac(**facts)
    assert ids(device=["auto"], host=find_cards()) == [] and harness.doctor().findings == []


def test_doctor_notices_a_python_under_rosetta(mac):
    mac("VirtualApple @ 2.50GHz processor", python="x86_64")
    (problem,) = harness.doctor().findings
    assert problem.blocks and "Rosetta" in problem.cause


def test_a_requirements_file_gets_the_macs_own_build(mac):
    mac()
    write("r.txt", 'torch==2.8.0; sys_platform == "darwin"\ntorch==2.6.0; sys_platform != "darwin"')
    (cell,) = planned(file="r.txt", device=["auto"]).values()
    assert cell.prediction == "compatible" and "mps-torch2.8.0" in cell.id


def test_each_way_to_write_a_chip_gives_one_name_and_no_chip_stands_for_another():
    names = {
        "M3 Max": ["m3max", "Apple M3 Max", "MacBook Pro 16 M3 Max 64GB", "m3-max"],
        "M3": ["MacBook Pro M3", "M3 MacBook Air", "Apple M3"],
        "M2 Ultra": ["Mac Studio (M2 Ultra)"],
        "M4 Pro": ["Mac mini M4 Pro"],
    }
    for name, written in names.items():
        assert {(canonical_name(one), vendor_of(one)) for one in written} == {(name, "apple")}
    chips = ["M3", "M3 Pro", "M3 Max", "M3 Ultra", "M4"]
    assert all(names_card(one, f"Apple {other}", "arm64") == (one == other) for one in chips for other in chips)


@pytest.mark.parametrize(
    ("matrix", "flags", "prediction", "why"),
    [
        ("", {}, "compatible", "needs macOS"),
        ("", {"os": "linux"}, "incompatible", "no MPS on Linux"),
        ("", {"cuda": ["12.8"]}, "incompatible", "Apple cards need MPS"),
        ("", {"cuda": ["12.8"], "torch": ["2.8"]}, "incompatible", "It needs macOS 13 or later"),
        ("torch: 2.15", {"driver": ["14.7"]}, "incompatible", "macOS 15"),
        ("", {"driver": ["12.2"]}, "incompatible", "no torch has MPS before 12.3"),
        ("torch: 2.5\npython: 3.13", {}, "incompatible", "no build for Python 3.13"),
        ("torch: 2.3", {}, "unknown", "may lack a kernel"),
        ("dtype: tf32", {}, "incompatible", "no tf32"),
        ("dtype: bf16\ntorch: 2.8", {"driver": ["13.6"]}, "incompatible", "bf16 needs macOS 14"),
        ("env: {PYTORCH_ENABLE_MPS_FALLBACK: 1}", {}, "incompatible", "compute on the CPU"),
    ],
)
def test_any_host_predicts_a_mac(matrix, flags, prediction, why):
    write("matrix.yaml", f"devices: M2\n{matrix}")
    (cell,) = planned(device=["M2"], **flags).values()
    assert cell.prediction == prediction and why in " ".join(cell.reasons)
    assert "Use Linux" not in " ".join(cell.reasons)


@pytest.mark.parametrize(
    "matrix",
    [
        "devices: [{name: M1, driver: 11}]\ntorch: 2.4",
        "devices: [{name: H100, driver: 470}]\ntorch: 2.8",
        "devices: M2\ntorch: 2.13\nenv: {PYTORCH_ENABLE_MPS_FALLBACK: 1}",
    ],
)
def test_the_suggested_matrix_and_command_leave_out_what_was_wrong(matrix):
    write("matrix.yaml", matrix)
    (cell,) = planned().values()
    assert cell.prediction == "incompatible" and ("nearest.yaml" in cell.command) == ("env" in matrix)
    write("matrix.yaml", cell.suggested_matrix)
    assert [one.prediction for one in planned().values()] == ["compatible"]


@pytest.mark.parametrize("device", ["M2 + M2", "M1 + M2", "{name: M2, count: 2}"])
def test_no_mac_has_two_gpus(device):
    write("matrix.yaml", f"devices: [{device}]")
    (cell,) = planned().values()
    assert cell.prediction == "incompatible" and "one GPU" in cell.reasons[0]


@pytest.mark.parametrize("command", [harness.run, harness.build])
def test_another_system_leaves_a_macs_cell_untested(command):
    (result,) = command(harness.Options(device=["M2"], runner="venv"))
    assert result.status == "untested" and "macOS" in result.findings[0].cause


def test_only_a_torch_for_apple_silicon_has_mps():
    places = [("darwin", "arm64"), ("darwin", "x86_64"), ("linux", "aarch64")]
    toolkits = [stack_from("__version__ = '2.2.2'", lambda _: False, "3.11", place).toolkit for place in places]
    assert toolkits == ["mps", "cpu", "cpu"]


def test_explain_holds_the_pastes_torch_against_its_macos():
    paste = "PyTorch version: 2.9.1\nCUDA used to build PyTorch: None\nOS: macOS {} (arm64)\nCPU:\nApple M2 Pro"
    assert harness.explain(paste.format("15.1")).findings == []
    (finding,) = harness.explain(paste.format("13.6")).findings
    assert "needs macOS 14" in finding.cause and "torch==2.8.0" in f"{finding.fix} {finding.command}"


@pytest.mark.parametrize(
    ("device", "torch", "cause"),
    [
        ("M2", "2.13", "cannot reach Apple's GPU"),
        ("Core Ultra 7 258V", "2.8", "has Python 3.14"),
        ("B580", "2.13", None),
    ],
)
def test_plan_rules_out_a_container_that_could_never_hold_the_cell(device, torch, cause):
    def planned(runner):
        return harness.plan(harness.Options(device=[device], torch=[torch], runner=runner))[0]

    cell = planned("docker")
    assert planned("auto").prediction == "compatible"
    assert cell.prediction == ("incompatible" if cause else "compatible")
    assert not cause or (cause in cell.causes[0] and cell.command.endswith("--runner venv"))
