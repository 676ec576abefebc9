"""The workload's declared versions follow what it does, and comparisons use the right one."""

import inspect
from dataclasses import asdict, replace
from itertools import product
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from safetensors.numpy import load_file
from support import invented
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from harness.envs.cache import digest
from harness.envs.runner import Launch
from harness.model.card import Card
from harness.model.cell import Cell, Device, Settings, Stack
from harness.model.result import Benchmark, Check
from harness.results.comparison import Pair
from harness.results.verdict import unproved_checks
from harness.workload import benchmarking as benchmarking
from harness.workload import judge, model
from harness.workload.answers import CONFIGS, DATA, ModelCase
from harness.workload.backends.cpu import Cpu
from harness.workload.checks import test_one_card, test_under_load
from harness.workload.manifest import CHECKED, SWEEP_FAMILIES, TIMED
from harness.workload.sweep.bounds import Rounding
from harness.workload.sweep.cases import program_of
from harness.workload.sweep.drawing import PLANS, draw_cases
from harness.workload.sweep.operations import TILED
from harness.workload.training import Trainer

# When a test below fails, raise the version in harness/workload/manifest.py and add a row. Change a row only when a new
# torch in the tests' own environment gives other operators for the same code.
TIMED_FINGERPRINTS = {1: "ca5591029301e392", 2: "898f8c9563aedb44"}
CHECKED_FINGERPRINTS = {
    1: "2423a95b9cb6d173",
    2: "6d0dffa8938b0aa6",
    3: "95259c635213e700",
    4: "217b231066905a92",
    5: "cacd3769ad7f426b",
}


class Operators(TorchDispatchMode):
    """Records each operator that computes something, with the shape and type of its inputs."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if not op.is_view and op.namespace == "aten":
            tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
            self.calls.append((str(op), [(list(x.shape), str(x.dtype)) for x in tensors]))
        return op(*args, **kwargs or {})


class LikeAGpu(Cpu):
    """Takes the branches that a GPU takes, on the CPU."""

    device_type = "gpu"

    def autocast(self, precision):
        return Cpu().autocast(precision)

    def grad_scaler(self):
        return Cpu().grad_scaler()

    def record(self, work):
        return work(), work


def call(check, **fixtures):
    check(**{name: fixtures[name] for name in inspect.signature(check).parameters})


def timed_operators(benchmark, backend, precision):
    """Return the operators of one timed round of the real benchmark, on the small model."""
    operators = Operators()

    def one_round(work, cost, rounds):
        with operators:
            return work(), [1.0], {}

    timer = Mock(backend=backend, precision=precision, time_rounds=one_round, time_each=lambda work, times: [1.0])
    fast = Mock(graph=isinstance(backend, LikeAGpu))
    job = Mock(compile=False, timed_in=precision)
    call(benchmark, timer=timer, fast=fast, job=job, case=ModelCase("quick", None), recorder=Mock())
    return operators.calls


def timed_fingerprint():
    benchmarks = (
        test_under_load.test_generate,
        test_under_load.test_generate_a_batch,
        test_under_load.test_train_on_one_card,
    )
    cpu = Cpu()
    gpu = LikeAGpu()
    operators = [timed_operators(benchmark, backend, "fp32") for backend, benchmark in product((cpu, gpu), benchmarks)]
    operators += [timed_operators(benchmarks[0], gpu, "bf16"), timed_operators(benchmarks[2], gpu, "fp16")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trainer, "loss_rows", 200)  # in chunks, as the standard profile has it
        operators.append(timed_operators(benchmarks[2], gpu, "fp32"))
    shapes = [benchmarking.training_shape(SimpleNamespace(profile=name), one) for name in CONFIGS for one in (cpu, gpu)]
    return digest(operators, shapes, Trainer.loss_rows, [asdict(config) for config in CONFIGS.values()])


def required_checks():
    for count, dtype, compiles, soak in product((0, 1, 2), (None, "bf16"), (False, True), (0, 1)):
        settings = Settings(packages=("One_Package>=1",), dtype=dtype, compile=compiles)
        cell = Cell(Device("cpu", "cpu"), Stack("3.11", "2.13.0"), settings)
        yield sorted(unproved_checks(Launch(cell, [Card("cpu", "cpu")] * count, "quick", None, soak), [], []))


def applied_tolerances():
    """Yield the tolerances that each check of one card applies, by running it on the small model."""
    case = ModelCase("quick", None)
    checks = [one for one in vars(test_one_card).values() if hasattr(one, "pytestmark")]
    checks.remove(test_one_card.test_the_model_runs_on_the_named_device)  # it judges no number
    for check in checks:
        recorder = Mock()
        fixtures = {"backend": Cpu(), "case": case, "cases": [case], "recorder": recorder}
        call(check, **fixtures, precision="fp32", judge=judge.Judge(recorder, "fp32", "fp32"))
        (name,) = [mark.args[0] for mark in check.pytestmark if mark.name == "check"]
        yield name, sorted(f"{one.args[2]:.3g}" for one in recorder.within.call_args_list)


def swept_cases():
    """Yield the sweep's plans, and the program and kind of bound of each case of its smallest."""
    yield repr(PLANS), repr(TILED)
    for family in SWEEP_FAMILIES:
        for case in draw_cases(family, "bf16", replace(PLANS["quick", False], step=1), "0", has_streams=True):
            yield program_of(case, Cpu()).script(), case.operation.bound.__name__
    yield [f"{Rounding(precision, 0).of_sum(100):.3g}" for precision in judge.TOLERANCES]


def checked_fingerprint():
    cases = (None, ModelCase("quick", None), ModelCase("standard", None))
    judges = [judge.Judge(Mock(), p, p, *rest) for p, *rest in product(judge.TOLERANCES, cases, ("", "another"))]
    limits = [f"{one.tolerance:.3g}" for one in judges], judge.TOO_LOOSE, test_under_load.LOOSEST_LOSS_TOLERANCE
    references = {
        file.name: {name: values.tobytes().hex() for name, values in load_file(file).items()}
        for file in DATA.glob("*.safetensors")
    }
    return digest(list(required_checks()), dict(applied_tolerances()), limits, references, list(swept_cases()))


@pytest.fixture
def any_machine(monkeypatch):
    """Fix what a CPU's decoder depends on: MKL and the number of threads."""
    monkeypatch.setattr(torch.backends.mkl, "is_available", lambda: True)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(Cpu, "release_memory", lambda self: None)  # slow, and never timed
    monkeypatch.setattr(Cpu, "release_workspaces", lambda self: None)
    monkeypatch.setattr(test_under_load, "steady_load", lambda *_: {})


def test_the_timed_work_is_that_of_its_version(any_machine):
    assert timed_fingerprint() == TIMED_FINGERPRINTS[TIMED]


def test_the_required_checks_are_those_of_their_version():
    assert checked_fingerprint() == CHECKED_FINGERPRINTS[CHECKED]


def test_another_operator_changes_what_is_timed(any_machine, monkeypatch):
    before = timed_operators(test_under_load.test_train_on_one_card, Cpu(), "fp32")
    monkeypatch.setattr(model.Dense, "forward", lambda self, x: x @ self.weight + self.bias)
    assert timed_operators(test_under_load.test_train_on_one_card, Cpu(), "fp32") != before


def test_another_tolerance_changes_what_is_checked(monkeypatch):
    monkeypatch.setitem(judge.TOLERANCES, "bf16", 0.04)
    assert checked_fingerprint() != CHECKED_FINGERPRINTS[CHECKED]


def passed(workload, **fields):
    shape = {"tokens": 1, "batch_size": 1, "sequence_length": 1, "dtype": "fp32"}
    speed = Benchmark(name="train", tokens_per_second=1, spread=0, seconds=[[1, 1.001]] * 3, **shape)
    usual = {"benchmarks": [speed], "checks": [Check(name="soak", outcome="passed")]}
    return invented("pass", workload=workload, **usual | fields)


@pytest.mark.parametrize(
    ("old", "speeds_compare", "checks_compare"),
    [
        ("timed-1.checked-1", True, True),
        ("50169a49ab06989a", True, True),
        ("timed-1.checked-10", True, False),
        ("timed-2.checked-1", False, True),
        ("a3184581ca4e1a47", False, False),
    ],
)
def test_speeds_compare_by_what_is_timed_and_statuses_by_what_is_checked(old, speeds_compare, checks_compare):
    *own, speed = Pair(passed(old), passed("timed-1.checked-1", checks=[])).rows(0.05, 1)
    assert (speed.verdict != "not-comparable") == speeds_compare
    assert [row.reason for row in own] == (["soak no longer runs."] if checks_compare else [])
    assert (not speed.changed) == (speeds_compare and checks_compare)
