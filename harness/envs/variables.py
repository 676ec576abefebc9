"""Decide which environment variables are private, and mask their values in what a cell has printed."""

import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from urllib.parse import unquote

from harness.model.cell import Cell
from harness.model.credentials import (
    HIDDEN,
    SHORTEST,
    credentials_in,
    encoded,
    escaped,
    holds_credential,
    named_within,
    spellings,
    without_secrets,
    without_words,
)
from harness.vendors import VENDORS
from harness.workload.manifest import SWEEP_SEED

MASKED = "HIDDEN-VALUE"
# Variables that tune the frameworks and math libraries. Each vendor declares the prefixes of its own.
TUNING = re.compile(
    r"(GLOO|GPU|(PY)?TORCH(INDUCTOR|DYNAMO)?|TRITON|ATEN|TF|XLA|JAX|G?OMP|KMP|MKL|OPENBLAS|DNNL|ONEDNN|MALLOC)_\w+"
    rf"|TOKENIZERS_PARALLELISM|PYTHONHASHSEED|{SWEEP_SEED}"
)
# Anyone may make up a variable with such a prefix, so its name and its value must also identify nothing.
NAMES_A_PLACE = re.compile(r"_(ID|PIN|HOST\w*|ADDR\w*|IP|PORT|SERVER|USER|\w*NAME|HCA)(_|$)")
NUMBER = r"[0-9]{1,10}(\.[0-9]{1,3}){0,2}[kKmMgG]?"
NUMBERS = re.compile(
    rf"(?i:true|false|enabled|disabled|on|off|yes|no|all|none|auto)|[-:{{]?({NUMBER}([-,:; {{}}]+|$))*"
)
TAKES_WORDS = re.compile(
    r"_(CONF|FLAGS|MODE|POLICY|DEBUG|SUBSYS|LOGS|LEVEL|ALGO|PROTO|NET|AFFINITY|BIND|PLACES|SCHEDULE|LAYER|CBWR|CORETYPE"
    r"|ISA|INSTRUCTIONS|CAPABILITY|ARCH|ARCH_LIST|LOADING|ORDER|BACKENDS?|PLATFORMS|ALLOCATOR|ENFORCE|MATH|PARALLELISM)$"
)
WORDS = re.compile(r"([\w=:,;+^{}()\[\] -]|(?<=\d)\.(?=\d+(?![\d.])))*", re.ASCII)  # a dot only in 0.8 or 8.6
SEARCH_PATHS = ("LD_LIBRARY_PATH", "LD_PRELOAD", "CC", "CXX")
PATHS = re.compile(r"[\w/.:+ -]*")
IP = re.compile(r"(?<![\w.])\d{1,3}(?:\.\d{1,3}){3}(?![\w.])|(?<![\w:])(?:[0-9a-f]{0,4}:){2,7}[0-9a-f]{1,4}(?![\w:])")

SHORTEST_CREDENTIAL = 4
# A value made only of these identifies nobody, and a log needs them.
ORDINARY = """
    true false none null yes no on off auto default enabled disabled debug info warn warning error verbose quiet
    always never strict normal standard static dynamic native legacy latest stable nightly release production
    development test tests testing check checks passed failed skipped train training generate inference benchmark
    compile compiled eager inductor triton flash efficient math attention device memory model small medium large quick
    cpu gpu gloo torch pytorch tensorflow numpy python python3 pytest docker linux
    float float16 float32 float64 bfloat16 double fp16 fp32 bf16 tf32 int8 utf localhost gpumatrix basic bearer
    usr local lib lib64 bin sbin opt var tmp dev shm etc venv work src data cache output results site packages
"""
# These describe the shell, the CI job or a mirror. They hold names that a log needs, or have masks of their own.
OF_THE_SESSION = re.compile(
    r"(?i)(GITHUB|RUNNER|CI|GITLAB|CONDA|XDG|LC|TERM|UV|PIP|PYTEST|GPUMATRIX|DEBIAN)_.*|.*_VERSION|PYTHON.*"
    r"|.*(INDEX|PROXY|MIRROR|ENDPOINT).*|DOCKER_HOST|LANG(UAGE)?|(COLOR)?TERM|USER(NAME)?|LOGNAME|HOSTNAME|EDITOR|PAGER"
)
# Whatever stands between separators, unless it is a flag, a scheme, or the name before a value.
PART = r"""(?<![^{0}])[^{0}-][^{0}]*+(?!=[^=\s]|["'] ?:|://)"""
SEPARATORS = r"""\s;,&=:"'{}\[\]()@?|"""
SERVER = re.compile(r"(?<![\w.-])[\w-]{1,63}(?:\.[\w-]{1,63}){1,8}(?=:\d)")
AFTER_A_NAME = r"""(?:['"]?: | ?= ?)['"]?"""


def tunes_the_stack(name: str, value: str) -> bool:
    """Tell whether a variable is a known setting of the stack, with a value that is safe to publish."""
    vendors = [vendor.public for vendor in VENDORS.values()]
    if name in SEARCH_PATHS or any(name in vendor.path_variables for vendor in vendors):
        return bool(PATHS.fullmatch(value))
    prefixed = re.fullmatch(r"([^_]+)_\w+", name)
    is_a_vendors = prefixed and any(prefixed[1] in vendor.variable_prefixes for vendor in vendors)
    if not (is_a_vendors or TUNING.fullmatch(name)) or NAMES_A_PLACE.search(name) or holds_credential(name, value):
        return False
    takes_words = TAKES_WORDS.search(name) and not IP.search(value)
    return bool(NUMBERS.fullmatch(value) or (takes_words and WORDS.fullmatch(value)))


def private_variables(variables: Mapping[str, str], public: Collection[str]) -> dict[str, str]:
    """Return the variables whose values must not be published. `public` is the matrix's `public_env`."""
    return {name: value for name, value in variables.items() if name not in public and not tunes_the_stack(name, value)}


def _texts_of(document: object) -> Iterator[str]:
    if isinstance(document, dict | list):
        for item in document.values() if isinstance(document, dict) else document:
            yield from _texts_of(item)
    elif isinstance(document, str):
        yield document


def _parts(value: str) -> set[str]:
    """Return the value and the pieces of it that a program might print alone."""
    found = {value, *value.splitlines()}
    with suppress(ValueError, RecursionError):
        found.update(_texts_of(json.loads(value)))
    for text in list(found):
        found.update(re.findall(PART.format(SEPARATORS), text))
        if "://" in text:
            found.update(re.findall(PART.format(SEPARATORS + "/"), text))
    attached = re.findall(r"(?<!\S)-[A-Za-z]([^\s=]+)(?!\S)", value)  # as in mysql's -pSECRET
    return found | set(map(unquote, found)) | set(attached)


def _addresses(value: str) -> list[str]:
    return [found for found in (*IP.findall(value), *SERVER.findall(value)) if not found.startswith(("127.", "0."))]


def _tokens(text: str) -> set[str]:
    return {word for word in re.findall(r"[^\W_]+", text.lower()) if not (word.isdigit() and len(word) <= 2)}


def _is_a_path(value: str) -> bool:
    return any(os.path.isabs(one) and os.path.exists(one) for one in value.split(os.pathsep))  # noqa: PTH110, PTH117


def _describes_the_session(name: str) -> bool:
    prefixes = tuple(f"{prefix}_" for vendor in VENDORS.values() for prefix in vendor.public.image_prefixes)
    return bool(OF_THE_SESSION.fullmatch(name)) or name.upper().startswith(prefixes)


class Mask:
    """Hides the values of private variables, and their parts, in every spelling.

    So that logs stay readable, some values are hidden only after their variable's name, as in `LEVEL=***`: short
    ones, those made of a log's own words, and the shell's paths and descriptions of itself.
    """

    def __init__(
        self, own: Mapping[str, str], shell: Mapping[str, str], published: Iterable[str], commands: Iterable[str] = ()
    ) -> None:
        """Take the private variables of the cell and of the shell, and the texts that the result shows anyway.

        Of `commands`, only the values that they name as credentials are hidden, as after --api-key.
        """
        self.variables = [*own.items(), *shell.items()]
        vendor_words = [word for vendor in VENDORS.values() for word in vendor.public.log_words]
        ordinary = _tokens(" ".join([ORDINARY, *vendor_words, *published]))
        of_shell = [one for name, one in shell.items() if not _describes_the_session(name) and not _is_a_path(one)]
        values = [*own.values(), *of_shell]

        # A shell has many variables, some of them prose, so only a cell's own are taken apart word by word.
        parts = {*of_shell, *(part for value in own.values() for part in _parts(value))}
        parts = {part for part in parts if len(part.strip()) >= SHORTEST and not _tokens(part) <= ordinary}
        credentials = {one for variable in self.variables for one in credentials_in(*variable)}
        credentials.update(*map(named_within, [*values, *commands]))
        long = {one for one in credentials if len(one.strip()) >= SHORTEST}
        short = {one for one in credentials - long if len(one) >= SHORTEST_CREDENTIAL and not _tokens(one) <= ordinary}
        addresses = {found for value in values for found in _addresses(value)}

        # These could occur inside an innocent word or number, so they are hidden only where they stand alone.
        words = short | addresses | {part for part in parts - long if part.isalpha() or part.isdigit()}
        self.alone = sorted({one for word in words for one in escaped(word)}, key=lambda one: (-len(one), one))
        self.anywhere = spellings(long | (parts - words))
        self.anywhere += sorted(one for word in words if len(word) >= SHORTEST for one in encoded(word))

    @classmethod
    def of(cls, cell: Cell) -> "Mask":
        settings = cell.settings
        own, shell = (private_variables(variables, settings.public_env) for variables in (settings.env, os.environ))
        shown = [value for name, value in settings.env.items() if name not in own]
        return cls(own, shell, [cell.id, *settings.packages, *shown], settings.check_arguments)

    def __call__(self, text: str) -> str:
        text = without_words(without_secrets(text, self.anywhere), self.alone)
        for name, value in self.variables:  # after its name, even the shortest value is unmistakable
            if name in text and value:
                values = "|".join(sorted(map(re.escape, escaped(value)), key=len, reverse=True))
                text = re.sub(rf"(?<!\w)({re.escape(name)}{AFTER_A_NAME})(?:{values})(?!\w)", rf"\1{HIDDEN}", text)
        return text
