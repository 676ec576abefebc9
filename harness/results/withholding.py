"""The first release stored private values and registries in clear. Its files stay, and are masked as they are read."""

import re
from collections.abc import Callable

from harness.domain.mask import Mask
from harness.domain.result import Result
from harness.domain.variables import MASKED, private
from harness.results.addresses import public_reference, registry_of, without_addresses, without_ssh_peers
from harness.results.texts import with_texts

REGISTRY = "--registry"  # among the withheld values, where no variable can have its name
NEEDS_NO_MASK = re.compile(rf"(?i).{{0,3}}|true|false|{MASKED}(-\w\w)?")


def _hider(withheld: dict[str, str], cell: str) -> Callable[[str], str]:
    mask = Mask({name: value for name, value in withheld.items() if name != REGISTRY}, {}, [cell])
    hosts = {host} if (host := registry_of(withheld.get(REGISTRY, ""))) else set()
    return lambda text: without_addresses(mask(text), hosts, hosts.__contains__, False) if hosts else mask(text)


def withholding(result: Result) -> Result:
    """`withheld` keeps the values for comparing, and is never written."""
    written = result.settings_as_written.env if result.settings_as_written else {}
    found = private(result.inherited | written | result.settings.env, result.public_env)
    withheld = {name: value for name, value in found.items() if not NEEDS_NO_MASK.fullmatch(value)}
    registry = re.search(r"(?<= --registry )\S+", result.reproduce)
    if registry and (shown := public_reference(registry[0])) != registry[0]:
        withheld[REGISTRY] = re.sub(r"^https?://", "", registry[0]) + "/"
        result = result.model_copy(update={"reproduce": result.reproduce.replace(registry[0], shown)})
    if not withheld:
        return result
    data, hide = result.model_dump(), _hider(withheld, result.id)
    for variables in (data["inherited"], data["settings"]["env"], (data["settings_as_written"] or {}).get("env", {})):
        variables |= dict.fromkeys(variables.keys() & withheld, MASKED)
    data |= {"pull": result.pull and public_reference(result.pull), "withheld": withheld}
    return Result.model_validate(with_texts(data, hide, hide))


def withheld_log(result: Result, log: str) -> str:
    return without_ssh_peers(_hider(result.withheld, result.id)(log) if result.withheld else log)
