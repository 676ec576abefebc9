"""This host's stored passes that fit the flags, the best first."""

from collections.abc import Mapping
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
from harness.results.latest import latest
from harness.results.privacy import host_id
from harness.results.store import Stored, cell_and_time, load_all, unread_beside


def wants_a_gpu(options: Options) -> bool:
    flags = load_flags(options)
    if flags.device:
        return all(entry.name.lower() != "cpu" for entry in flags.device)
    return bool(flags.cuda or flags.cudnn or flags.rocm or flags.musa or flags.driver)


def passes(options: Options, work: str, progress: Progress) -> tuple[list[Result], list[Result]]:
    """Also the fitting cells whose newest evidence is a failure."""
    flags, host, gpu_only = load_flags(options), host_id(), wants_a_gpu(options)
    only = [options.only] if isinstance(options.only, str) else options.only
    readable = load_all(options.output_folder, progress)
    unread = unread_beside(options.output_folder, readable)
    stored = [item for item in readable if item.result.host == host]
    # Before any flag narrows them: a failure on any runner replaces every pass, and a pass only those of its own.
    standing = {
        item.path: item.result
        for runner in {item.result.runner for item in stored}
        for item in latest([one for one in stored if one.result.runner == runner or one.result.status == "fail"])
        if not _may_be_replaced(item, unread, progress)
    }
    fitting = [
        result
        for result in standing.values()
        if fits(result, flags)
        and flags.runner in ("auto", result.runner)
        and (not only or any(fnmatchcase(result.id, pattern.lower()) for pattern in only))
        and not (gpu_only and result.vendor == "cpu")
        and (work == "exec" or result.declared.get("torch") != NO_TORCH)
    ]
    fitting.sort(key=lambda result: _rank(result, "generate" if work == "generate" else "train"))
    return [one for one in fitting if one.status in PASSING], [one for one in fitting if one.status == "fail"]


def _may_be_replaced(item: Stored, unread: Mapping[str, str], progress: Progress) -> bool:
    cell, time = cell_and_time(item.path)
    if is_doubtful := cell in unread and unread[cell] >= time:
        progress.say(f"{item.result.id} has a later result that cannot be read, which might be a failure.")
    return is_doubtful


def _rank(result: Result, benchmark: str) -> tuple[object, ...]:
    """The two profiles time different models, so their speeds do not compare."""
    speed = max((found.tokens_per_second for found in result.benchmarks if found.name == benchmark), default=0)
    return result.vendor == "cpu", result.profile != "standard", -speed, result.id


def fits(result: Result, flags: Flags) -> bool:
    for axis in Axes.model_fields:
        wanted, has = getattr(flags, axis), (result.declared.get(axis, ""), result.loaded.get(axis, ""))
        if wanted and not any(means(axis, version, own) for version in wanted for own in has):
            return False
    if flags.driver and not covers(flags.driver, result.driver or ""):
        return False
    return not flags.device or any(_is_device(entry.name, result) for entry in flags.device)


def _is_device(name: str, result: Result) -> bool:
    if name.lower() == AUTO:
        return result.vendor != "cpu"
    if PLUS in name:
        return joined(name.split(PLUS)) in (result.device, joined([result.device] * result.count))
    return names_card(canonical_name(name), result.device, architecture_of(result.device))
