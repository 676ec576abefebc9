"""Tests that are written in the user's file, and that pytest would never run."""

from __future__ import annotations

import ast
import inspect
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import pytest

NAMED_AS_TESTS = re.compile(r"Test|.*Tests?$")


def _redefined(body: list[ast.stmt], prefix: str = "") -> Iterator[str]:
    """A second definition takes the place of the first."""
    functions = [one.name for one in body if isinstance(one, (ast.FunctionDef, ast.AsyncFunctionDef))]
    classes = [one for one in body if isinstance(one, ast.ClassDef) and NAMED_AS_TESTS.match(one.name)]
    names = Counter([*(name for name in functions if name.startswith("test")), *(one.name for one in classes)])
    yield from (prefix + name for name, count in names.items() if count > 1)
    for one in classes:
        yield from _redefined(one.body, f"{prefix}{one.name}::")


def _classes(owner: Any, module: str) -> Iterator[type]:
    """Not those that the file imports, such as a TestClient, or marks as no tests."""
    for name, one in list(vars(owner).items()):
        is_written_here = inspect.isclass(one) and (one.__module__, one.__name__) == (module, name)
        if is_written_here and one is not owner and NAMED_AS_TESTS.match(name) and getattr(one, "__test__", True):
            yield one
            yield from _classes(one, module)


def _is_a_test(name: str, member: object) -> bool:
    function = getattr(member, "__func__", member)
    is_fixture = hasattr(function, "_pytestfixturefunction")  # from pytest 8.4 on, a fixture is no function
    is_meant = name.startswith("test") and getattr(function, "__test__", True)
    return is_meant and inspect.isfunction(function) and not is_fixture


def _why(owner: type) -> str:
    if not owner.__name__.startswith("Test"):
        return "its name does not start with Test"
    return "it is abstract" if inspect.isabstract(owner) else "it has a constructor, or lies in a class that has"


def unrun_tests(module: pytest.Module, items: list[pytest.Item]) -> list[str]:
    """Each with its cause. A class with no test in it is a helper, whatever its name."""
    tests = [item for item in items if isinstance(item, pytest.Function)]
    collected = {owner for test in tests if test.cls for owner in test.cls.__mro__}
    faults = [
        f"pytest does not collect the tests of {one.__name__}: {_why(one)}. If it has none, give it `__test__ = False`"
        for one in _classes(module.obj, module.obj.__name__)
        if one not in collected and any(_is_a_test(*member) for owner in one.__mro__ for member in vars(owner).items())
    ]
    faults += [f"{test.name} yields, so it never runs" for test in tests if inspect.isgeneratorfunction(test.function)]
    twice = _redefined(ast.parse(module.path.read_bytes()).body)
    return faults + [f"{name} is defined twice, so the first never runs" for name in twice]
