"""The sweep finds wrong kernels, shrinks each to a script, and lets right ones be however they round."""

import re
from dataclasses import replace
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from history import REPORTS, Faulty, Report, ends_in, is_caught, on_the_device
from support import ROOT, cells_of, gpumatrix, write
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from trial import inject, trial
from warm import WHOLE_SWEEP

from harness.envs.on_host import cell_variables
from harness.envs.runner import Launch
from harness.envs.variables import private_variables
from harness.model.card import Card
from harness.model.cell import Cell, Device, Settings, Stack
from harness.model.progress import Log, Progress
from harness.model.result import Check
from harness.results.verdict import unproved_checks
from harness.workload.backends.cpu import Cpu
from harness.workload.manifest import SWEEP_FAMILIES, SWEEP_SEED, SWEPT
from harness.workload.sweep.cases import LAYOUTS, Case, laid_out, program_of
from harness.workload.sweep.drawing import PLANS, Plan, bytes_needed, draw_cases, elements_of, large_cases
from harness.workload.sweep.operations import FAMILIES, OPERATIONS
from harness.workload.sweep.running import FEWEST_CASES, broken_operations, shrink, sweep

WHOLE = {WHOLE_SWEEP: "1"}
QUICK = replace(PLANS["quick", False], step=1)
# GPT-2 never calls it.
WRONG_MV = "wrap(torch, 'mv', lambda f, a, b, **k: f(a, b, **k) + (a.dtype == torch.float32))"


def case_of(name, manner="once", precision="fp32", layouts=None, **sizes):
    operation = OPERATIONS[name]
    sizes = {option: choices[0] for option, choices in operation.options.items()} | sizes
    return Case(operation, precision, sizes, dict.fromkeys(operation.operands, "plain") | (layouts or {}), 0, manner)


def fault(functions, effect, trigger=lambda *a, **k: True):
    return Faulty(Report("", "", functions, trigger, effect))


def test_the_manifest_names_each_family_and_no_two_operations_share_a_name():
    assert tuple(FAMILIES) == SWEEP_FAMILIES
    assert len(OPERATIONS) == sum(map(len, FAMILIES.values()))


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_a_right_stack_answers_every_case_with_room_to_spare(precision):
    cases = [case for family in FAMILIES for case in draw_cases(family, precision, QUICK, "0", has_streams=False)]
    outcome = sweep(cases, Cpu())
    assert (outcome.wrong, outcome.right) == ([], len(OPERATIONS)), outcome.summary()
    assert outcome.closest < 0.5


def test_a_seed_gives_its_own_cases_each_time():
    first, again, other = (list(draw_cases("products", "fp32", QUICK, seed, True)) for seed in "001")
    assert first == again != other


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_has_the_shape_and_other_strides_or_another_start(layout):
    memory, view = laid_out((2, 3, 4, 5), layout)
    x = eval(f"torch.empty({memory}){view}")
    assert x.shape == (2, 3, 4, 5)
    assert (x.is_contiguous() and not x.storage_offset()) == (layout == "plain")


def test_a_wrong_case_shrinks_to_what_triggers_it_and_its_script_fails_only_with_the_fault():
    wrong_mm = fault("mm", ends_in(0.5), lambda a, b: a.dtype == torch.float16 and b.stride(1) > 1 and len(b) > 32)
    case = case_of("mm", "twice", "fp16", {"a": "sliced", "b": "transposed"}, m=100, k=257, n=65)
    with on_the_device(wrong_mm):
        small = shrink(sweep([case], Cpu()).wrong[0], Cpu())
    assert small.case.describe() == "mm with a 1x33, b 33x1 transposed"
    script = program_of(small.case, Cpu()).script(small.assertion)
    assert len(script.splitlines()) <= 12 and re.findall(r"import (\S+)", script) == ["torch"]
    exec(script, {})
    with wrong_mm, pytest.raises(AssertionError, match="Mismatched elements"):
        exec(script, {})


def test_an_output_that_is_never_written_is_wrong():
    cases = [case_of("mm", m=size, k=size, n=size) for size in range(3, 40)]
    with on_the_device(fault("mm", lambda f, a, b: torch.empty(len(a), b.size(1)))):
        outcome = sweep(cases, Cpu())
    assert len(outcome.wrong) == len(cases)
    assert any("such as nan" in one.how for one in outcome.wrong)  # malloc hands out other memory too


@pytest.mark.parametrize(("part", "name"), [("values", "sort"), ("indices", "the order of sort")])
def test_each_half_of_the_samplers_sort_is_checked(part, name):
    def backwards(f, x, dim):
        right = f(x, dim)
        return SimpleNamespace(
            **{"values": right.values, "indices": right.indices, part: getattr(right, part).flip(dim)}
        )

    with on_the_device(fault("sort", backwards)):
        outcome = sweep(draw_cases("reductions", "fp32", PLANS["standard", False], "0", has_streams=False), Cpu())
    assert {one.case.operation.name for one in outcome.wrong} == {name}


def test_a_write_beside_the_view_is_wrong():
    def one_too_far(f, x, by):
        x.as_strided([1], [1], x.storage_offset() - 1).zero_()
        return f(x, by)

    with on_the_device(fault("mul_", one_too_far)):
        (wrong,) = sweep([case_of("mul_", layouts={"x": "sliced"}, m=3, n=4)], Cpu()).wrong
    assert wrong.how.startswith("1 of 21 values are wrong")


@pytest.mark.parametrize(("name", "function", "faults"), [("softmax", "softmax", 1), ("conv1d", "conv1d", 0)])
def test_two_runs_must_agree_only_where_no_kernel_needs_atomics(name, function, faults):
    calls = count()
    with on_the_device(fault(function, lambda f, *a, **k: f(*a, **k) * (1 + next(calls) * 2.0**-22))):
        outcome = sweep([case_of(name, "twice", z=2, m=3, n=9, c=3, o=3)], Cpu())
    assert [one.how for one in outcome.wrong] == ["the two runs differ"] * faults


def test_an_error_is_a_skip_with_its_reason_unless_the_device_is_lost(monkeypatch):
    def raising(error):
        def effect(*a, **k):
            raise error

        return effect

    cases = [case_of("mm", m=2, k=2, n=2), case_of("mv", m=2, k=2)]
    for error, reason in ((NotImplementedError("no mm\nhere"), "NotImplementedError: no mm"), (MemoryError(), "lack")):
        with on_the_device(fault("mm", raising(error))):
            assert (
                sweep(cases, Cpu())
                .summary()
                .startswith(f"1 cases were right; no case ran of mm; 1 skipped for {reason}")
            )
    monkeypatch.setattr(Cpu, "synchronize", raising(RuntimeError("illegal memory access")))
    (lost,) = sweep(cases, Cpu()).wrong
    assert lost.is_fatal and "illegal memory access" in lost.how


def test_a_slow_stack_stops_at_the_time_and_says_so():
    outcome = sweep(draw_cases("products", "fp32", QUICK, "0", False), Cpu(), seconds=0)
    assert (outcome.right, outcome.left_out) == (FEWEST_CASES, len(FAMILIES["products"]) - FEWEST_CASES)
    assert "did not fit in the time" in outcome.summary()


class Rough(TorchDispatchMode):
    """Flushes subnormal inputs and results of each operator, and adds a product's 16 slices in its own precision."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op is torch.ops.aten.mm.default:
            return sum(a @ b for a, b in zip(args[0].chunk(16, 1), args[1].chunk(16), strict=True))
        result = op(*args, **kwargs or {})
        if torch.is_tensor(result) and result.dtype == torch.float16 and not op.is_view and "empty" not in op.name():
            result.masked_fill_(result.abs() < torch.finfo(torch.float16).tiny, 0)
        return result


def in_own_precision(f, q, k, v, attn_mask=None, is_causal=False):
    """Attend as torch did before 2.5, rounding each step to the inputs' type."""
    root = q.size(-1) ** -0.25
    scores = (q * root) @ (k * root).mT
    if is_causal:
        attn_mask = torch.ones(scores.shape[-2:]).tril() > 0
    if attn_mask is not None:
        scores = scores + attn_mask if attn_mask.is_floating_point() else scores.masked_fill(~attn_mask, -torch.inf)
    return scores.softmax(-1) @ v


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("family", [one for one in FAMILIES if one not in ("indexing", "convolution")])
def test_the_bounds_hold_for_rougher_arithmetic_than_the_cpus(family, precision, monkeypatch):
    monkeypatch.setattr(F, "scaled_dot_product_attention", lambda *a, **k: in_own_precision(None, *a, **k))
    with on_the_device(Rough()):
        outcome = sweep(draw_cases(family, precision, Plan(6, 2**18), "rough", False), Cpu())
    assert not outcome.wrong and outcome.shows_enough, [(one.case.describe(), one.how) for one in outcome.wrong]


def winograd(f, x, w, b, **k):
    """Convolve by F(4x4, 3x3), at the points 0, ±1, ±2 and infinity. Each stage is stored in the inputs' type."""

    def powers(columns):
        points = torch.tensor([0, 1, -1, 2, -2.0]).double()
        return torch.cat([points[:, None] ** torch.arange(columns), torch.eye(columns)[-1:]])

    def stage(matrix, values):
        return (matrix.float() @ values.float() @ matrix.float().T).to(x.dtype).float()

    tiles = stage(powers(6).inverse().T, x.unfold(2, 6, 4).unfold(3, 6, 4))
    products = torch.einsum("zchwij,ocij->zohwij", tiles, stage(powers(3), w)).to(x.dtype)
    y = stage(powers(4).T, products).transpose(3, 4).flatten(4, 5).flatten(2, 3)
    return (y + b[:, None, None]).to(x.dtype)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_the_bound_of_a_convolution_admits_winograds(precision):
    cases = [case_of("conv2d", precision=precision, z=2, c=c, o=16, m=64, n=64, r=3) for c in (1, 4, 64)]
    with on_the_device(fault("conv2d", winograd)):
        outcome = sweep(cases, Cpu())
    assert outcome.right == 3 and outcome.closest > 0, outcome


def test_no_filter_has_the_size_for_which_a_right_library_takes_a_coarser_method():
    assert 5 not in {size for operation in FAMILIES["convolution"] for size in operation.options["r"]}


@pytest.mark.parametrize(("room", "power"), [(200e9, 32), (14e9, 31), (4e9, 27)])
def test_a_large_case_is_the_largest_that_fits(room, power):
    cases = list(large_cases("bf16", room))
    assert elements_of(cases[0]).bit_length() - 1 == power
    assert max(map(bytes_needed, cases)) <= room


def test_each_large_case_is_right_on_a_few_tiles():
    cases = [replace(case, tiles=2) for case in large_cases("fp32", 200e9)]
    assert sweep(cases, Cpu()).right == len(cases)


@pytest.mark.large
@pytest.mark.parametrize("place", range(len(list(large_cases("bf16", 200e9)))))
def test_the_cpu_is_right_past_two_billion_elements(place):
    case = list(large_cases("bf16", 200e9))[place]
    case = replace(case, tiles=case.tiles // 2)
    if bytes_needed(case) > (Cpu().free_memory_bytes() or 0):
        pytest.skip("it does not fit in memory")
    assert elements_of(case) > 2**31
    assert sweep([case], Cpu()).right == 1


def documented():
    return dict(re.findall(r"github\.com/(\S+?)\) .*\| (caught|missed) \|\n", (ROOT / "docs/sweep.md").read_text()))


def test_the_page_lists_each_report():
    assert list(documented()) == [report.source for report in REPORTS]


@pytest.mark.slow
@pytest.mark.parametrize("report", REPORTS, ids=lambda report: report.source)
def test_a_report_is_caught_or_missed_as_the_page_says(report):
    assert ("caught" if is_caught(report) else "missed") == documented()[report.source]


@pytest.mark.usefixtures("untimed")
def test_a_wrong_kernel_makes_the_cell_partial_and_its_script_reaches_the_result_the_terminal_and_the_page():
    write("matrix.yaml", f"env: {{PYTHONPATH: '{inject(WRONG_MV)}', {WHOLE_SWEEP}: '1'}}")
    flags = ("--device", "cpu", "--runner", "current", "--profile", "quick")
    (cell,) = cells_of("run", *flags)
    (finding,) = cell["findings"]
    assert (cell["status"], cell["stage"]) == ("partial", "sweep[products-fp32]")
    assert "mv with a 1x1, b 1: 1 of 1 values are wrong" in finding["cause"]
    exec(finding["script"], {})  # without the fault
    assert "    found = torch.mv(a, b)\n" in gpumatrix("run", *flags).stdout
    gpumatrix("report")
    assert any("\nfound = torch.mv(a, b)\n" in page.read_text() for page in Path().glob("reports/**/*.html"))


@pytest.mark.parametrize(
    ("text", "only_if_strided", "is_broken"),
    [
        ("CUDA error: no kernel image is available for execution on the device", False, True),
        ("miopenStatusUnknownError", False, True),
        ("view size is not compatible with input tensor's size and stride", True, False),
        ("\"addmm_impl_cpu_\" not implemented for 'Half'", False, False),
        ("Conv3D is not supported on MPS", False, False),
        ("Aten Op fallback from XPU to CPU happends.", False, False),
        ("CUDA out of memory.", False, False),
    ],
)
def test_an_operation_that_never_answers_is_broken_unless_torch_says_that_it_lacks_it(text, only_if_strided, is_broken):
    def refuse(*a, **k):
        raise RuntimeError(text)

    with on_the_device(fault("mm", refuse, lambda a, b: not (only_if_strided and a.is_contiguous()))):
        outcome = sweep([case_of("mm", layouts={"a": "transposed"}, m=3, k=5, n=7)], Cpu())
        assert list(outcome.never_answered) == ["mm"]
        assert [one.how for one in broken_operations(outcome, Cpu())] == [f"it raises RuntimeError: {text}"] * is_broken


@pytest.mark.usefixtures("untimed")
def test_an_operation_that_always_raises_makes_the_cell_partial():
    found = trial(
        "wrap(torch, 'mv', lambda f, a, b, **k: f(a, b, **k) if a.dtype == torch.float64 else 1 / 0)", env=WHOLE
    )
    assert (found.verdict.status, found.names("failed")) == ("partial", ["sweep[products-fp32]"]), found
    assert "it raises ZeroDivisionError" in found.verdict.findings[0].cause


def test_the_seed_is_published_and_never_taken_from_the_shell():
    assert not private_variables({SWEEP_SEED: "2"}, ())
    cell = Cell(Device("cpu", "cpu"), Stack("3.11", "2.13.0"), Settings())
    assert SWEEP_SEED not in cell_variables({SWEEP_SEED: "7"}, cell, [], Log(Progress()))


@pytest.mark.usefixtures("untimed")
def test_a_crash_keeps_its_case_and_the_other_families_still_run():
    found = trial("wrap(torch, 'mv', lambda *a, **k: ctypes.string_at(0))", env=WHOLE | {SWEEP_SEED: "7"})
    (finding,) = found.verdict.findings
    assert found.verdict.status == "partial" and "segmentation fault" in finding.cause
    (case,) = (one for one in draw_cases("products", "fp32", QUICK, "7", False) if one.operation.name == "mv")
    assert finding.script == program_of(case, Cpu()).script()
    assert found["sweep[elementwise-fp32]"].message == f"{len(FAMILIES['elementwise'])} cases were right"


def test_the_families_that_are_not_tried_after_a_hang_make_no_error():
    launch = Launch(
        Cell(Device("cpu", "cpu"), Stack("3.11", "2.13.0"), Settings()), [Card("cpu", "cpu")], "quick", None
    )
    hung = Check(name="sweep[products-fp32]", outcome="failed", feature=SWEPT)
    untried = Check(name="sweep[attention-fp32]", outcome="skipped", feature=SWEPT)
    assert untried.name in unproved_checks(launch, [untried], [])
    assert not [name for name in unproved_checks(launch, [hung, untried], []) if name.startswith("sweep")]


@pytest.mark.usefixtures("untimed")
def test_a_sweep_that_was_refused_is_no_pass():
    found = trial("wrap(torch, 'full', lambda f, s, x, **k: f(s, x, **k) if x == x or not k else 1 / 0)", env=WHOLE)
    assert (found.verdict.status, found.verdict.stage) == ("error", "sweep[products-fp32]"), found
    assert "refused too many cases" in found["sweep[products-fp32]"].message


@pytest.mark.slow
def test_the_sweep_is_right_on_a_card_that_is_not_the_cpu():
    code = "import workload.sweep.drawing as d\nd.PLANS['quick', True] = d.Plan(2, 2**12)"
    found = trial(code, simulated=True, only="sweep", env=WHOLE)
    swept = [check for check in found.verdict.checks if check.name.startswith("sweep[")]
    assert [check.outcome for check in swept] == ["passed"] * 32, [one for one in swept if one.outcome != "passed"]
