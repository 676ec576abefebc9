"""The places in a result where a cell's output, or a variable's value, may have got to."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any

from harness.domain.variables import MASKED, private

Hide = Callable[[str], str]
FROM_THE_MACHINE = ("findings", "libraries")
FOR_READERS = ("note", "workaround", "reasons")
# As `advice.snippets.flow` writes them.
PAIR = r'(\w+): ("(?:[^"\\]|\\.)*+"|[^",{}]*+)'
ENV = re.compile(rf"(?<=\benv: {{)(?:{PAIR}(?:, )?)*(?=}})")


def each_text(value: Any, hide: Hide) -> Any:
    if isinstance(value, dict):
        return {key: each_text(item, hide) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [each_text(item, hide) for item in value]
    return hide(value) if isinstance(value, str) else value


def _snippet(yaml: str, public: list[str]) -> str:
    """It must stay YAML, so a private value gives way to a word that a matrix refuses."""

    def pair(found: re.Match[str]) -> str:
        return f"{found[1]}: {MASKED}" if private({found[1]: found[2].strip('"')}, public) else found[0]

    return ENV.sub(lambda env: re.sub(PAIR, pair, env[0]), yaml)


def _rename(rows: list[dict[str, Any]], name_of: Hide) -> None:
    """Results are compared by these names, so two must not become one."""
    names, seen = {}, Counter[str]()
    for name in dict.fromkeys(row["name"] for row in rows):
        seen[shown := name_of(name)] += 1
        names[name] = shown if seen[shown] == 1 else f"{shown} ({seen[shown]})"
    for row in rows:
        row["name"] = names[row["name"]]


def with_texts(data: dict[str, Any], hide: Hide, hide_in_prose: Hide) -> dict[str, Any]:
    """Of a dumped result, which it changes."""

    def name_of(name: str) -> str:
        """Only a test's parameters are data. Our own checks are looked up, and must survive a host called `batch`."""
        test, bracket, parameters = name.partition("[")
        return test + bracket + hide(parameters) if ".py" in test else name

    for finding in data["findings"]:
        finding["matrix"] = finding["matrix"] and _snippet(finding["matrix"], data["public_env"])
    data |= {name: each_text(data[name], hide) for name in FROM_THE_MACHINE}
    data |= {name: each_text(data[name], hide_in_prose) for name in FOR_READERS}
    timed = [data["benchmarks"], (data["baseline"] or {}).get("benchmarks", [])]
    for rows in (data["checks"], *timed):
        _rename(rows, name_of)
        for row in rows:
            row |= {key: each_text(row[key], hide) for key in ("message", "fallbacks", "other_use") if key in row}
    return data | {"stage": data["stage"] and name_of(data["stage"])}
