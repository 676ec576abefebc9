"""The JSON document and the error, as every command prints them."""

import json
import sys

from harness.domain.errors import GpumatrixError
from harness.domain.execution import plain


def print_json(**document: object) -> None:
    print(json.dumps(document, indent=2))


def complain(error: GpumatrixError, as_json: bool) -> None:
    print(plain(f"error: {error.cause}\n  fix: {error.fix}"), file=sys.stderr)
    if as_json:
        print_json(error={"cause": error.cause, "fix": error.fix})
