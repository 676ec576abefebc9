"""The JSON document and the error, as every command prints them."""

import json
import sys

from harness.domain.errors import GpumatrixError
from harness.domain.execution import printable


def print_json(**document: object) -> None:
    print(json.dumps(document, indent=2))


def complain(error: GpumatrixError, as_json: bool) -> None:
    from harness.domain.credentials import without_credentials

    cause, fix = map(without_credentials, (error.cause, error.fix))
    print(printable(f"error: {cause}\n  fix: {fix}"), file=sys.stderr)
    if as_json:
        print_json(error={"cause": cause, "fix": fix})
