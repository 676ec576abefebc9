"""`exclude` and `overrides` find every cell that fits, without comparing each entry with each cell."""

import tracemalloc

import pytest
from support import expand

from harness.matrix import axes
from harness.matrix.matching import Matcher, has_version
from harness.matrix.schema import Match
from harness.model.errors import InputError

MANY = 200


def listed(form, count=MANY):
    return ", ".join(form.replace("#", str(number)) for number in range(1, count + 1))


def count_calls(monkeypatch, owner, name):
    calls = []
    real = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(arguments) or real(*arguments))
    return calls


CELLS_AND_MATCHES = {
    "mode": (f"devices: cpu\nmodes: {{{listed('m#: {}')}}}", "mode: m#"),
    "torch": (f"devices: cpu\ntorch: [{listed('9.#.0')}]", "torch: 9.#.0"),
    "vary": (f"devices: cpu\nvary: {{numpy: [{listed('1.#.0')}]}}", "vary: {numpy: 1.#.0}"),
    "driver": (f"devices: [{listed('{name: H100, driver: 580.#.1}')}]", "device: H100, driver: 580.#.1"),
}


@pytest.mark.parametrize("key", CELLS_AND_MATCHES)
def test_an_override_for_each_cell_takes_about_one_comparison_each(key, monkeypatch):
    cells, match = CELLS_AND_MATCHES[key]
    comparisons = count_calls(monkeypatch, Matcher, "_fits")
    made = expand(f"{cells}\noverrides: [{listed('{match: {' + match + '}, note: n#}')}]")
    assert [cell.note for cell in made] == [f"n{number}" for number in range(1, MANY + 1)]
    assert len(comparisons) <= 2 * MANY


def test_a_described_card_is_looked_up_by_its_name(monkeypatch):
    spellings = count_calls(monkeypatch, axes, "canonical_name")
    made = expand(f"cards: [{listed('{name: Zed#, vendor: amd}')}]\ndevices: [{listed('zed#')}]")
    assert [cell.device.vendor for cell in made] == ["amd"] * MANY
    assert len(spellings) < 10 * MANY


def test_entries_without_a_key_are_not_stored_again_for_each_of_its_values():
    cells = expand(f"devices: cpu\ntorch: [{listed('9.#.0', 500)}]")
    entries = [Match(torch=cell.stack.torch) for cell in cells] + [Match(device="H100")] * 5000
    matcher = Matcher(entries, [])
    tracemalloc.start()
    try:
        assert [matcher.matches(cell) for cell in cells] == [[index] for index in range(500)]
        assert tracemalloc.get_traced_memory()[1] < 10e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "axis, in_cells, in_entries",
    [
        ("torch", "[2.1.2, 2.10.0, nightly, 2.9.0.dev20250801]", "2.1 2.10 2.1.2 2.1.1 nightly 2.9 2.10.0+cu128"),
        ("cuda", "[12.1, 12.8, 13.0]", "12 12.8 12.8.1 12.10 13"),
        ("cudnn", "[9.1, 9.10.2, 9.10.2.21, bundled]", "9 9.1 9.10 9.10.2.21 9.1.0 bundled"),
    ],
)
def test_the_index_of_versions_loses_no_match(axis, in_cells, in_entries):
    entries = [Match(**{axis: version}) for version in in_entries.split()]
    matcher = Matcher(entries, [])
    for cell in expand(f"devices: H100\n{axis}: {in_cells}"):
        versions = cell.stack.versions
        fitting = [index for index, one in enumerate(entries) if has_version(versions, axis, getattr(one, axis)[0])]
        assert matcher.matches(cell) == fitting != []


def test_a_misspelt_mode_is_offered_the_one_that_exists():
    with pytest.raises(InputError, match="no mode `eagre`") as raised:
        expand("modes: {eager: {}}\nexclude: {mode: eagre}")
    assert raised.value.fix == "Did you mean eager?"
