"""This host's stored passes that fit the flags, the best first."""

from fnmatch import fnmatchcase

from harness.catalog.cards import architecture_of, canonical_name, names_card
from harness.domain.cell import NO_TORCH, PLUS
from harness.domain.options import Options
from harness.domain.progress import Progress
from harness.domain.result import PASSING, Result
from harness.domain.versions import covers, means
from harness.matrix.devices import AUTO, joined
from harness.matrix.load import load_flags
from harness.matrix.schema import Axes, Flags
from harness.results.current import current
from harness.results.privacy import host_id
from harness.results.store import UNREAD, load_all, may_be_a_failure


def wants_a_gpu(options: Options) -> bool:
    flags = load_flags(options)
    if flags.device:
        return all(entry.name.lower() != "cpu" for entry in flags.device)
    return bool(flags.cuda or flags.cudnn or flags.rocm or flags.musa or flags.driver)


def passes(options: Options, work: str, progress: Progress) -> tuple[list[Result], list[Result]]:
    """Also the fitting cells whose newest evidence is a failure, or may be one."""
    flags, host, gpu_only = load_flags(options), host_id(), wants_a_gpu(options)
    only = [options.only] if isinstance(options.only, str) else options.only
    stored = load_all(options.output_folder, progress)
    own = [item for item in stored if item.result.host == host or item.result.stage == UNREAD]
    fitting = [
        result
        for result in (item.result for item in current(own, apart=("driver", "runner")))
        if fits(result, flags)
        and (flags.runner in ("auto", result.runner) or may_be_a_failure(result))
        and (not only or any(fnmatchcase(result.id, pattern.lower()) for pattern in only))
        and not (gpu_only and result.vendor == "cpu")
        and (work == "exec" or result.declared.get("torch") != NO_TORCH)
    ]
    fitting.sort(key=lambda result: _rank(result, "generate" if work == "generate" else "train"))
    failed = [one for one in fitting if one.status == "fail" or may_be_a_failure(one)]
    return [one for one in fitting if one.status in PASSING], failed


def _rank(result: Result, benchmark: str) -> tuple[object, ...]:
    """The two profiles time different models, so their speeds do not compare."""
    speed = max((found.speed for found in result.benchmarks if found.name == benchmark), default=0)
    return result.vendor == "cpu", result.profile != "standard", -speed, result.id


def fits(result: Result, flags: Flags) -> bool:
    for axis in Axes.model_fields:
        wanted, has = getattr(flags, axis), (result.declared.get(axis, ""), result.loaded.get(axis, ""))
        if wanted and not any(means(axis, version, own) for version in wanted for own in has):
            return False
    if flags.driver and not any(covers(driver, result.driver or "") for driver in flags.driver):
        return False
    return not flags.device or any(_is_device(entry.name, result) for entry in flags.device)


def _is_device(name: str, result: Result) -> bool:
    if name.lower() == AUTO:
        return result.vendor != "cpu"
    if PLUS in name:
        return joined(name.split(PLUS)) in (result.device, joined([result.device] * result.count))
    return names_card(canonical_name(name), result.device, architecture_of(result.device))
