"""What looks like a credential, by its name or by its own shape, in texts that no variable accounts for."""

import os
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from urllib.parse import unquote

from harness.domain.spellings import HIDDEN as HIDDEN
from harness.domain.spellings import spellings, without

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
# A name within a connection string, JSON or a list of flags, and each place where its value may end.
INNER_NAME = re.compile(r"""(?<![\w.-])(?:[\w.-]{1,80}(?:\\?["'])? ?[=:] ?|--[\w.-]{1,80} )""")
INNER_VALUES = (r'"((?:[^"\\]|\\.)+)"', r"'([^']+)'", r"\{([^}]+)}", r"([^;\n]+);", r"""[\\"]*([^\s;,&"'}\\]+)""")


def named_within(value: str) -> set[str]:
    """The parts of a value that it calls a password or the like."""
    found = set[str]()
    for inner in INNER_NAME.finditer(value):
        if NAME.search(re.sub(r"\W", "_", f"_{inner[0]}").rstrip("_")):
            rest = re.sub(r"^(Basic|Bearer) ", "", value[inner.end() : inner.end() + 4000])
            found.update(end[1] for pattern in INNER_VALUES if (end := re.match(pattern, rest)))
    return found


@lru_cache(maxsize=4096)  # each cell asks about every variable of the shell
def credentials_in(name: str, value: str) -> frozenset[str]:
    """All of a variable's value if its name says so, and the login of an address in it."""
    found = {value, *value.splitlines()} if NAME.search(name) else set()
    for login in LOGIN.findall(value):
        user, _, password = login[:-1].partition(":")
        found.update([password, unquote(password), user * (len(user) >= SHORTEST_TOKEN)])
    return frozenset(filter(None, found))


def holds_credential(name: str, value: str) -> bool:
    return bool(NAME.search(name) or named_within(value) or any(one.search(value) for one in (SHAPE, LOGIN, PARAMETER)))


def known_secrets(env: Mapping[str, str], texts: Iterable[str] = ()) -> list[str]:
    """The credentials of a cell, of this process, and in the addresses of `texts`, however they are spelt."""
    logins = [("", f"://{login}") for login in LOGIN.findall(" ".join(texts))]
    found = {one for variable in (*os.environ.items(), *env.items(), *logins) for one in credentials_in(*variable)}
    found.update(*map(named_within, env.values()))
    return spellings(value for value in found if len(value.strip()) >= SHORTEST)


def without_credentials(text: str, secrets: list[str] | None = None) -> str:
    text = without(text, known_secrets({}) if secrets is None else secrets)
    text = ASSIGNMENT.sub(lambda found: found[1] + found[2] + HIDDEN if NAME.search(found[1]) else found[0], text)
    text = PARAMETER.sub(rf"\1{HIDDEN}", FLAG.sub(rf"\1{HIDDEN}", text))
    return LOGIN.sub(f"{HIDDEN}@", SHAPE.sub(HIDDEN, text))
