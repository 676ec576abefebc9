"""What looks like a credential, by its variable's name or by its own shape."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from urllib.parse import unquote

HIDDEN = "***"
SHORTEST = 6  # hiding every "1" or "true" would ruin a log
SHORTEST_TOKEN = 20  # in the place of a user's name
NAME = re.compile(
    r"(TOKEN|SECRETS?|PASSW(OR)?DS?|PASSPHRASE|SSHPASS|CREDENTIALS?|CONNECTION_?STRING"
    r"|(API|ACCESS|AUTH|PRIVATE|SECRET|SIGNING|LICENSE)_?KEYS?)\d*(_|$)"
    r"|(^|_)(O?AUTH|AUTHORIZATION|BEARER|CREDS|JWT|KEY|PASS|PAT|PW|DSN|COOKIE|WEBHOOK)\d*(_|$)|(?<!^)(?<!^OLD)PWD$",
    re.IGNORECASE,
)
SHAPE = re.compile(
    r"\b(hf_[A-Za-z0-9]{30,}|gh[pousr]_[A-Za-z0-9]{30,}|(github_pat_|glpat-|nvapi-|xox[abprs]-|pypi-Ag|sk-)[\w-]{20,}"
    r"|(AKIA|ASIA)[A-Z0-9]{16}|eyJ[\w-]{8,2000}\.eyJ[\w-]{8,8000}\.[\w-]+)"
    r"|(?<=\bBearer )[\w.~+/=-]{8,}"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[\w\s+/=\\:,]*(-----END [A-Z ]{0,20}PRIVATE KEY-----)?"
)
LOGIN = re.compile(r"(?<=://)[^/\s]{1,2000}@")
# Capitals only: `key=name` in a traceback is no secret.
ASSIGNMENT = re.compile(
    r"""\b([A-Z][A-Z0-9_]{2,80}|(?<=export )\w{3,80})(=| = |['"]?: )"""
    r"""("[^"\n]{1,4000}"|'[^'\n]{1,4000}'|[^\s'"$][^\s'"]*)"""
)
# What comes after these: a flag, curl's login, a header, and a line of .netrc.
FLAG = re.compile(
    r"(?<![\w-])(--(?:[a-z]+-)?(?:password|token|secret|api-key)[= ]|(?:-u|--user)[= ]['\"]?[\w.@-]{1,80}:(?!\d{1,6}\s)"
    r"|(?i:authorization: (?:basic|token) |[\w-]{1,40}-(?:token|api|key): |login \S{1,80} password ))"
    r"['\"]?[^\s$'\"-]\S*"
)
PARAMETER = re.compile(r"(?i)([?&][\w-]{0,40}(?:token|key|secret|password|signature|credential|sig)=)[^\s&#'\"]+")


def is_credential(name: str, value: str) -> bool:
    return bool(NAME.search(name) or SHAPE.search(value))


def holds_credential(name: str, value: str) -> bool:
    """Also as a part, such as the login in an address."""
    return is_credential(name, value) or bool(LOGIN.search(value) or PARAMETER.search(value))


def public_env(env: Mapping[str, str]) -> dict[str, str]:
    return {name: HIDDEN if is_credential(name, value) else value for name, value in env.items()}


def known_secrets(env: Mapping[str, str], texts: Iterable[str] = ()) -> list[str]:
    """Those of a cell, of this process, and in the addresses of `texts`. The longest first, as one may hold another."""
    variables, found = [*os.environ.items(), *env.items()], set[str]()
    for name, value in variables:
        escaped = [repr(value)[1:-1], json.dumps(value)[1:-1]]
        found.update([value, *value.splitlines(), *escaped] if NAME.search(name) else ())
    for login in LOGIN.findall(" ".join([*texts, *(value for _, value in variables)])):
        user, _, password = login[:-1].partition(":")
        found.update([password, unquote(password), user * (len(user) >= SHORTEST_TOKEN)])
    return sorted((value for value in found if len(value) >= SHORTEST), key=lambda value: (-len(value), value))


def _without_ends(head: str, tail: str, secrets: list[str]) -> tuple[str, str]:
    """pytest shows only the two ends of a long value, around three dots."""
    for value in secrets:
        if (start := head.rfind(value[:SHORTEST])) >= 0 and value.startswith(head[start:]):
            head = head[:start] + HIDDEN
        if (end := tail.find(value[-SHORTEST:]) + SHORTEST) >= SHORTEST and value.endswith(tail[:end]):
            tail = HIDDEN + tail[end:]
    return head, tail


def without_credentials(text: str, secrets: list[str] | None = None) -> str:
    known = known_secrets({}) if secrets is None else secrets
    for value in known:
        text = text.replace(value, HIDDEN)
    if known and "..." in text:
        pieces = text.split("...")
        for place in range(1, len(pieces)):
            pieces[place - 1], pieces[place] = _without_ends(pieces[place - 1], pieces[place], known)
        text = "...".join(pieces)
    text = ASSIGNMENT.sub(lambda found: found[1] + found[2] + HIDDEN if NAME.search(found[1]) else found[0], text)
    text = PARAMETER.sub(rf"\1{HIDDEN}", FLAG.sub(rf"\1{HIDDEN}", text))
    return LOGIN.sub(f"{HIDDEN}@", SHAPE.sub(HIDDEN, text))
