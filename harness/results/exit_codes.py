"""From statuses to an exit code, as docs/commands.md gives them."""

from collections.abc import Sequence

from harness.domain.result import PASSING, Result


def fails(result: Result, strict: bool) -> bool:
    is_surprise = result.expect == "fail" and result.status in PASSING
    is_lax = is_surprise or result.status in ("partial", "untested", "incompatible")
    return not result.is_excused and (result.status == "fail" or (strict and is_lax))


def exit_code(results: Sequence[Result], strict: bool = False, is_shard: bool = False) -> int:
    all_incompatible = all(result.status == "incompatible" for result in results)
    if is_shard and all_incompatible and not (strict and results):
        return 0  # the others have the cells that can run
    counted = {result.status for result in results if not result.is_excused}
    if any(fails(result, strict) for result in results) or (counted and all_incompatible):
        return 1
    is_tested = any(result.status in (*PASSING, "built", "fail") for result in results)
    return 0 if "error" not in counted and (is_tested or (results and not counted)) else 3
