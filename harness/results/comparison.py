"""Compares two sets of results, and gives a verdict for each cell and each benchmark."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import chain

from harness.envs.runners import RUNNERS
from harness.model.answers import Change, Comparison, Gate
from harness.model.result import EVIDENCE, PASSING, Benchmark, Rerun, Result
from harness.results.card_state import clock_note
from harness.results.current import skips_wrong_cases
from harness.results.pairing import Traits, changes, group_by_id, most_alike, pair_ids
from harness.results.speeds import Judgement, judge_memory, judge_speed, machine_allowances
from harness.workload.manifest import checked_version, timed_version

MOST_CHECKS_NAMED = 5
SHAPE = ("tokens", "batch_size", "sequence_length", "prompt_length", "cards")
NOTHING_JUDGED = "NOTHING WAS JUDGED: this run shows neither a regression nor the absence of one."
ONLY_LARGE = "No speed was decided at the threshold: this run rules out only the larger slowdowns that it names."
NOT_RUN_AGAIN = "Both sides hold the very same result: it has not run again."
NO_SPEED_JUDGED = "NO SPEED WAS JUDGED: this run shows neither a slowdown nor the absence of one."
OTHER_DRIVER_AND_WORK = "Both turns had today's driver, and the old driver's speed is of another benchmark version."
NO_TURNS = "The --budget left no time to run the two in turn: raise it."


def compare_results(
    base: Sequence[Result],
    new: Sequence[Result],
    threshold: float,
    only: Sequence[str] = (),
    leftovers: Collection[str] = (),
    has_budget: bool = False,
) -> Gate:
    """Compare `new` with `base`. With `only`, judge just the pairs in which either id matches.

    `leftovers` are the ids in `new` that do not count, because a later run of the same matrix no longer had the cell.
    `has_budget` says that `new` comes from `run --against --budget`, which may have left a cell no turns.
    """

    def is_wanted(*results: Result) -> bool:
        return not only or any(fnmatchcase(one.id, pattern.lower()) for one in results for pattern in only)

    new = [result for result in new if result.id not in leftovers]
    before = group_by_id(base)
    after = dict(sorted(group_by_id(new).items()))
    pairs = {id(pair.new): pair for pair in _pairs(before, after, has_budget)}
    tests = max(1, sum(pair.tests for pair in pairs.values() if is_wanted(pair.base, pair.new)))
    rows = []
    for result in chain.from_iterable(after.values()):
        pair = pairs.get(id(result))
        if is_wanted(result, pair.base if pair else result):
            rows += pair.rows(threshold, tests) if pair else [_added(result)]

    paired = {pair.base.id for pair in pairs.values()} | set(after)
    lost_shard = _lost_shard(new)
    is_selection = not only and any(one.selected or one.only for one in new)
    for name, olds in sorted(before.items()):
        if name not in paired and is_wanted(olds[-1]):
            rows.append(_vanished(olds[-1], name in leftovers, lost_shard, is_selection))
    gate = Gate(comparisons=rows, threshold=threshold)
    return gate.model_copy(update={"warnings": _warnings(gate)})


def _pairs(base: dict[str, list[Result]], new: dict[str, list[Result]], has_budget: bool) -> Iterator["Pair"]:
    """Pair each new result with the one that it was timed in turn with, or else with the nearest."""
    stored = {(old.id, old.time): old for old in chain.from_iterable(base.values())}
    before, after = ({name: Traits.of(results[-1]) for name, results in side.items()} for side in (base, new))
    ids = pair_ids(before, after, {name for results in new.values() for name in results[-1].unselected})
    for result in chain.from_iterable(new.values()):
        if result.baseline and (old := stored.get((result.baseline.id, result.baseline.time))):
            yield Pair(old, result)
        elif result.id in ids:
            old = most_alike(base[ids[result.id]], result.profile, result.host, result.device_name)
            had_no_turns = has_budget and not result.repeats and not result.unfinished
            yield Pair(old, result, NO_TURNS if had_no_turns else "")


def _added(result: Result) -> Comparison:
    reason = f"The baseline has no such cell. It is {result.status}. {first_cause(result)}".strip()
    fails = result.status == "fail" and not result.is_excused
    return Comparison(cell=result.id, verdict="new", reason=reason, fails=fails, status=result.status)


def _lost_shard(new: Sequence[Result]) -> int | None:
    """Return the first shard that has no result, going by the newest result's number of shards."""
    newest = max(new, key=lambda one: one.time, default=None)
    present = {one.shard for one in new}
    count = newest.shard[1] if newest and newest.shard else 0
    return next((number for number in range(1, count + 1) if (number, count) not in present), None)


def _vanished(old: Result, is_leftover: bool, lost_shard: int | None, is_selection: bool) -> Comparison:
    fails = old.status in EVIDENCE
    reason = f"It was {old.status}, and {'has no new result' if fails else 'had never run'}."
    if fails and is_leftover:
        reason += " An earlier run left one in the folder, but a later run of the matrix did not have the cell."
    elif fails and lost_shard:
        reason += f" Shard {lost_shard} is not there: copy its results in, or gate each shard with `run --against`."
    elif fails and is_selection:
        reason += " If its job was lost, run it. If it was left out on purpose, give `compare` the same --only."
    return Comparison(
        cell=old.id, verdict="missing", reason=reason, fails=fails, base_cell=old.id, base_status=old.status
    )


def _warnings(gate: Gate) -> list[str]:
    warnings = []
    if gate.could_not_fail:
        warnings.append(NO_SPEED_JUDGED if any(row.is_judged for row in gate.comparisons) else NOTHING_JUDGED)
    elif gate.judged_nothing:
        warnings.append(ONLY_LARGE)
    if copies := sorted({row.cell for row in gate.comparisons if row.reason == NOT_RUN_AGAIN}):
        warnings.append(f"Both sides hold the very same result of {', '.join(copies)}: it has not run again.")
    return warnings


@dataclass(frozen=True)
class Pair:
    """A new result and its baseline."""

    base: Result
    new: Result
    advice: str = ""  # for an undecided speed, if the usual advice would not help

    @property
    def rerun(self) -> Rerun | None:
        """Return the baseline's figures from --against, if they are of this very baseline."""
        rerun = self.new.baseline
        return rerun if rerun and (rerun.id, rerun.time) == (self.base.id, self.base.time) else None

    @property
    def tests(self) -> int:
        """Count the benchmarks that will be tested."""
        return sum(bool(self.rerun or (self.base.benchmarks and not self._unlike(one))) for one in self.new.benchmarks)

    def rows(self, threshold: float, tests: int) -> list[Comparison]:
        """Return a row for each benchmark, after one for the cell if that has changed or has no benchmark."""
        is_copy = self.new.status in EVIDENCE and self.base == self.new
        own = self._cell_row(is_copy)
        speeds = []
        if self.base.status in PASSING and self.new.status in PASSING and not is_copy:
            speeds = [self._benchmark_row(own, one, threshold, tests) for one in self.new.benchmarks]
            if own.verdict != "regressed":
                speeds += self._no_longer_timed(own)
        return [own, *speeds] if own.verdict in ("regressed", "improved") or not speeds else speeds

    def _cell_row(self, is_copy: bool) -> Comparison:
        base = self.base
        new = self.new
        verdict: Change
        verdict, reason = ("inconclusive", NOT_RUN_AGAIN) if is_copy else judge_status(base, new)
        excuse = " `expect: fail` excuses it." if new.is_excused and verdict == "regressed" else ""
        is_new_failure = new.status == "fail" and base.status != "fail"
        return Comparison(
            cell=new.id,
            verdict=verdict,
            reason=reason.strip() + excuse,
            changed=changes(base, new),
            fails=((verdict == "regressed" or is_new_failure) and not new.is_excused) or verdict == "missing",
            status=new.status,
            base_cell=base.id,
            base_status=base.status,
        )

    def _no_longer_timed(self, own: Comparison) -> list[Comparison]:
        """Return a row for each of the user's benchmarks that is gone, though its test may still pass."""
        if self.base.settings.checks != self.new.settings.checks:
            return []
        facts = {"verdict": "missing", "reason": "It is no longer timed.", "fails": True}
        return [
            own.model_copy(update=facts | {"benchmark": one.name, "card": one.card})
            for one in self.base.benchmarks
            if one.is_own and not same_benchmark(one, self.new.benchmarks)
        ]

    def _benchmark_row(self, own: Comparison, after: Benchmark, threshold: float, tests: int) -> Comparison:
        found, before, in_turn = self._judge_speed(after, threshold, tests)
        if before and found.verdict == "regressed":
            found = replace(found, reason=found.reason + clock_note(before, after))
        memory = None
        if before and found.change is not None:
            # On a CPU the figure is the whole process's, and without --repeat that process also ran the checks.
            has_like_processes = in_turn or bool(self.base.repeats) == bool(self.new.repeats)
            if has_like_processes or after.is_own or self.new.vendor != "cpu":
                memory = judge_memory(before, after, threshold)
            else:
                found = replace(found, reason=f"{found.reason} Memory was not compared: only one side had --repeat.")
        if memory and memory.verdict == "regressed":
            slower = f" It is also {found.reason}" if found.verdict == "regressed" else ""
            found = replace(found, verdict="regressed", reason=memory.reason + slower, repeat=None)
        facts = {
            "benchmark": after.name,
            "card": after.card,
            "fails": found.verdict == "regressed",
            "memory_change": memory.change if memory else None,
            "processes": (len(before.seconds), len(after.seconds)) if before else None,
            "in_turn": in_turn,
        }
        return own.model_copy(update=vars(found) | facts)

    def _judge_speed(self, after: Benchmark, threshold: float, tests: int) -> tuple[Judgement, Benchmark | None, bool]:
        """Return the judgement, the baseline's figures that it rests on, and whether those were timed in turn."""
        stored = same_benchmark(after, self.base.benchmarks)
        against_stored = self._against_stored(stored, after, threshold, tests)
        if (rerun := self.rerun) and (in_turn := same_benchmark(after, rerun.benchmarks)):
            # Each look at the figures so far was a chance to stop early, so each counts as a test.
            paired = _other_shape(in_turn, after) or judge_speed(in_turn, after, threshold, tests * rerun.looks, None)
            # What both turns shared cancels out, so only the stored figures can show its effect.
            shared = self._shared(rerun, after)
            if "driver" in rerun.unrestored and paired.verdict != "regressed" and self._unlike(after) == ["workload"]:
                return Judgement("inconclusive", OTHER_DRIVER_AND_WORK), in_turn, True
            if not shared or paired.verdict == "regressed" or against_stored.change is None:
                note = f" Both turns had today's {' and '.join(shared)}." if shared else ""
                return replace(paired, reason=paired.reason + note), in_turn, True
        return against_stored, stored, False

    def _against_stored(self, before: Benchmark | None, after: Benchmark, threshold: float, tests: int) -> Judgement:
        if differing := self._unlike(after):
            across = " `run --against` times both stacks with one workload." if differing == ["workload"] else ""
            return Judgement("not-comparable", _differ_in(differing) + across)
        if before is None:
            return Judgement("new", "The baseline has no such benchmark.")
        machine = machine_allowances(self.base, before, self.new, after)
        return _other_shape(before, after) or judge_speed(before, after, threshold, tests, machine, self.advice)

    def _unlike(self, benchmark: Benchmark) -> list[str]:
        """List what keeps a benchmark from comparing. Only the device bears on the user's own."""
        differing = unlike(self.base, self.new, timed_version)
        return [word for word in differing if word == "device" or not benchmark.is_own]

    def _shared(self, rerun: Rerun, benchmark: Benchmark) -> list[str]:
        """List what the baseline's turns had to take from today, such as the user's code, which is not kept."""
        new = self.new
        runner = RUNNERS.get(new.runner or "")
        may_import_more = (runner and not runner.installs) or "PYTHONPATH" in new.settings.env
        if benchmark.is_own and (may_import_more or self.base.checks_hash != new.checks_hash):
            return [*rerun.unrestored, "code of yours"]
        return list(rerun.unrestored)


def same_benchmark(wanted: Benchmark, among: Sequence[Benchmark]) -> Benchmark | None:
    return next((one for one in among if (one.name, one.card) == (wanted.name, wanted.card)), None)


def _other_shape(before: Benchmark, after: Benchmark) -> Judgement | None:
    differing = [name.replace("_", " ") for name in SHAPE if getattr(before, name) != getattr(after, name)]
    return Judgement("not-comparable", _differ_in(differing)) if differing else None


def judge_status(base: Result, new: Result) -> tuple[Change, str]:
    """Return the verdict and its reason for a cell's status and checks, leaving speed aside."""
    had_worked = base.status in (*PASSING, "built")
    now = f"It was {base.status} and is now {new.status}."
    if new.status == "error":
        return "inconclusive", f"It ended in error, which says nothing about the stack. {first_cause(new)}"
    if base.status not in EVIDENCE:
        return ("new", now) if new.status in EVIDENCE else ("not-comparable", "Neither side has run it.")
    if new.status == "untested":
        return "missing", f"{now} {first_cause(new)}"
    needs_a_device = str(new.stage).partition("[")[0] not in ("import", "libraries", "package")
    if base.status == "built" and new.status == "fail" and new.profile and needs_a_device:
        return "not-comparable", f"{now} The baseline never ran on the device. {first_cause(new)}"
    if had_worked and new.status in ("fail", "incompatible"):
        return "regressed", f"{now} {first_cause(new)}"
    if had_worked and new.passed_by_remedy and not base.passed_by_remedy:
        return "regressed", first_cause(new)
    if worse := _worse_checks(base, new):
        more = f"; and {len(worse) - MOST_CHECKS_NAMED} more" if len(worse) > MOST_CHECKS_NAMED else ""
        return "regressed", f"{'; '.join(worse[:MOST_CHECKS_NAMED])}{more}."
    if base.status == new.status == "fail":
        return "unchanged", "It still fails."
    if new.status == "incompatible" or ((new.status == "built") != (base.status == "built") and had_worked):
        return "not-comparable", now
    if base.status == "fail" and (new.status in PASSING or not base.profile):
        return "improved", now
    if new.status != "built" and (differing := unlike(base, new, checked_version)):
        return "not-comparable", _differ_in(differing)
    if base.status == new.status:
        return "unchanged", f"It is still {new.status}."
    if (base.status, new.status) == ("pass", "partial"):
        return "regressed", f"{now} {first_cause(new)}"
    if skips_wrong_cases(new, base):
        return "not-comparable", f"{now} Its sweep had another seed than the one that showed the fault."
    if base.status == "partial":
        return "improved", now
    return "not-comparable" if base.status == "fail" else "unchanged", now


def _worse_checks(base: Result, new: Result) -> list[str]:
    """Describe each check that passed and no longer does.

    A skip proves nothing on another device, and other settings ask for other checks.
    """
    now = {check.name: check for check in new.checks}
    is_alike = not unlike(base, new, checked_version)
    asked = [(one.settings.dtype, one.settings.compile, one.settings.checks, bool(one.soak)) for one in (base, new)]
    worse = []
    for check in base.checks:
        if check.outcome != "passed":
            continue
        name = check.name
        if name not in now:
            if is_alike and asked[0] == asked[1] and new.status in PASSING:
                worse.append(f"{name} no longer runs")
        elif now[name].outcome == "failed":
            worse.append(f"{name} is now broken")
        elif now[name].outcome == "skipped" and is_alike:
            worse.append(f"{name} is now skipped ({now[name].message})")
    return worse


def unlike(base: Result, new: Result, version: Callable[[str | None], str | None]) -> list[str]:
    """List what keeps two results from comparing. `version` picks the workload's timed or checked version."""
    names = {"device_name": "device", "profile": "profile", "weights": "kind of weights"}
    differing = [word for name, word in names.items() if getattr(base, name) != getattr(new, name)]
    return differing if version(base.workload) == version(new.workload) else [*differing, "workload"]


def first_cause(result: Result) -> str:
    return result.findings[0].cause if result.findings else ""


def _differ_in(differing: Sequence[str]) -> str:
    return f"The two differ in {' and '.join(differing)}."
