"""Results and comparisons as JUnit XML. What is not shown to be sound is skipped, never passed."""

import re
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from harness.domain.comparison import Gate
from harness.domain.execution import plain
from harness.domain.result import Finding, Result
from harness.report.wording import STATUSES, own_timings, rate, subject, what_changed
from harness.results.exit_codes import exit_code, fails

COUNTED = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def _text(text: str) -> str:
    return re.sub(r"[\ud800-\udfff\ufffe\uffff]", "\ufffd", plain(text))  # XML has no way to write these


def _case(suite: Element, group: str, name: str, kind: str | None, text: str, seconds: float | None = None) -> None:
    case = SubElement(suite, "testcase", classname=_text(group), name=_text(name), time=f"{seconds or 0:.3f}")
    if kind:
        SubElement(case, kind, message=_text(text).partition("\n")[0]).text = _text(text)
    elif text:
        SubElement(case, "system-out").text = _text(text)


def _kind(result: Result, strict: bool) -> str | None:
    """As the exit code has it."""
    if result.is_excused:
        return "skipped"
    if fails(result, strict):
        return "failure"
    return {"error": "error", "untested": "skipped", "incompatible": "skipped"}.get(result.status)


def _cell(root: Element, result: Result, strict: bool) -> None:
    suite = SubElement(root, "testsuite", name=_text(result.id), timestamp=f"{result.time:%Y-%m-%dT%H:%M:%S}")
    kind, said = _kind(result, strict), [f"{one.cause}\nFix: {one.fix}" for one in result.findings]
    speeds = [f"{one.name}: {rate(one.speed)} tokens/s" for one in result.benchmarks if not one.is_own]
    speeds += [f"{name}: {time} per call" for name, time in own_timings(result)]
    text = "\n".join([*(said or [STATUSES[result.status].meaning]), *speeds, f"Reproduce: {result.reproduce}"])
    _case(suite, result.id, "build" if result.status == "built" else "status", kind, f"{result.status}: {text}")
    for check in result.checks:
        if check.outcome == "failed" and kind != "failure":
            _case(suite, result.id, check.name, "skipped", f"Failed, but excused: {check.message}", check.seconds)
        else:
            outcome = {"failed": "failure", "skipped": "skipped"}.get(check.outcome)
            _case(suite, result.id, check.name, outcome, check.message, check.seconds)


def _gate(root: Element, gate: Gate, strict: bool) -> None:
    suite = SubElement(root, "testsuite", name="compare")
    for row in gate.comparisons:
        is_sound = row.verdict in ("improved", "unchanged")
        is_in_doubt = row.is_in_doubt(gate.threshold)
        kind = "failure" if row.fails else "error" if is_in_doubt else None if is_sound else "skipped"
        _case(suite, row.cell, f"compare: {subject(row)}", kind, f"{row.verdict}: {row.reason}\n{what_changed(row)}")
    if gate.is_blind:
        kind = "failure" if strict else "error" if gate.could_not_fail else "skipped"
        _case(suite, "compare", "something was judged", kind, gate.warnings[0])


def junit_xml(
    results: Sequence[Result], gate: Gate | None, strict: bool, is_shard: bool = False, unmet: Sequence[Finding] = ()
) -> str:
    root = Element("testsuites", name="gpumatrix")
    for result in results:
        _cell(root, result, strict)
    if gate:
        _gate(root, gate, strict)
    kind = {1: "failure", 3: "error"}.get(exit_code(results, strict, is_shard)) if results else None
    if kind and root.find(f".//{kind}") is None:
        text = "Nothing was tested: each cell is incompatible, or has no device here."
        _case(SubElement(root, "testsuite", name="run"), "run", "something was tested", kind, text)
    if unmet:
        suite, kind = SubElement(root, "testsuite", name="matrix"), "failure" if strict else "skipped"
        for one in unmet:
            _case(suite, "matrix", one.cause, kind, f"{one.cause}\nFix: {one.fix}")
    for group in (root, *root):
        cases = list(group.iter("testcase"))
        counts = {name: str(len(list(group.iter(tag)))) for name, tag in COUNTED.items()}
        group.attrib |= {
            "tests": str(len(cases)),
            **counts,
            "time": f"{sum(float(c.attrib['time']) for c in cases):.3f}",
        }
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'
