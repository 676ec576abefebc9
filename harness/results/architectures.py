"""`build`'s check of the installed wheel's own list of architectures against the cell's card."""

from dataclasses import replace

from harness.advice.prediction import Forecast
from harness.advice.question import Question
from harness.advice.rules.amd import workaround_for
from harness.advice.snippets import flow
from harness.catalog import cuda, rocm
from harness.domain.cell import NO_TORCH, WHEEL_TOOLKITS
from harness.domain.result import Check, Finding
from harness.results.verdict import Verdict

CHECK = "architectures"


def with_architectures(built: Verdict, forecast: Forecast, code: list[str] | None) -> Verdict:
    """Only for `build`: where there is a card, its kernels decide."""
    question = forecast.question
    if built.status != "built" or not question.chips or question.stack.toolkit not in WHEEL_TOOLKITS:
        return built
    if question.stack.torch == NO_TORCH:
        return built
    check = _check(question, code)
    if check.outcome != "failed":
        return replace(built, checks=[*built.checks, check])
    finding = Finding(cause=f"{CHECK}: {check.message}", fix=_fix(forecast, code or []), matrix=forecast.matrix)
    return Verdict("fail", CHECK, [finding], [*built.checks, check])


def _check(question: Question, code: list[str] | None) -> Check:
    def result(outcome: str, message: str) -> Check:
        return Check.model_validate({"name": CHECK, "outcome": outcome, "message": message})

    cards = [chip.architecture for chip in question.chips if chip.architecture]
    if code is None:
        return result("skipped", "this build does not list its architectures")
    if len(cards) < len(question.chips):
        return result("skipped", "the card's architecture is not known; give it under `cards`")
    lacking = [chip for chip in question.chips if not _runs_on(code, chip.architecture or "", question)]
    if not lacking:
        return result("passed", "")
    wanted = rocm.target_of(question.override) if question.override else lacking[0].architecture
    message = f"the installed torch has no code that runs on {wanted}: it has {' '.join(code) or 'none'}"
    if all(chip.is_doubted for chip in lacking):
        return result("skipped", f"{message}, but the card's architecture is not certain; give it under `cards`")
    is_generic = any("generic" in entry or "spirv" in entry for entry in code)
    if is_generic or all(cuda.has_ptx_for(code, chip.architecture or "") for chip in lacking):
        return result("skipped", f"{message}; only a run can tell if its PTX or generic code will do")
    return result("failed", message)


def _runs_on(code: list[str], card: str, question: Question) -> bool:
    if question.stack.toolkit == "rocm":
        return (rocm.target_of(question.override) if question.override else card) in code
    return bool(cuda.serving(code, card, question.stack.toolkit_version))


def _fix(forecast: Forecast, code: list[str]) -> str:
    question = forecast.question
    override = rocm.known_override(question.chips[0].architecture or "", question.stack.toolkit_version)
    if override and override.target in code and question.system == "linux" and len(question.chips) == 1:
        return f"Add `workaround: {flow(workaround_for(override).settings)}`."
    return forecast.fix or "Use a build with code for it; `gpumatrix plan --device CARD` names one."
