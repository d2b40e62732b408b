import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from ckpt_provider._engine.ranges import Ranges
from ckpt_provider.errors import InputError

sets = st.sets(st.integers(0, 60))


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("1-4096", "1-4096"),
        ("200-260,3,17", "3,17,200-260"),
        (" 1 - 5, 9 ,", "1-5,9"),
        ("1\N{EN DASH}3\r\n4\n", "1-4"),
        ("1-5,3-9,10", "1-10"),
        ("0-9:4", "0,4,8"),
        ("007", "7"),
        ("", ""),
    ],
)
def test_what_people_type(text, clean):
    assert str(Ranges.parse(text)) == clean


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("5-1", "backwards"),
        ("1-", "cannot read '1-'"),
        ("-3", "cannot read '-3'"),
        ("1 5", "cannot read '1 5'"),
        ("1.5", "cannot read"),
        ("1..5", "cannot read"),
        ("1-9:0", "step of 0"),
        ("1-4,096", "thousands separator"),
        ("1-99999999999", "more than 10,000,000"),
        ("1-99999999999:2", "more than 1,000,000"),
    ],
)
def test_what_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        Ranges.parse(text)


@pytest.mark.parametrize("value", [[1, 2, 3], ("1", "2-3"), range(1, 4), "1-3", Ranges.of([3, 2, 1])])
def test_what_arguments_may_be(value):
    assert TypeAdapter(Ranges).validate_python(value) == Ranges(((1, 3),))


def test_a_long_list_is_cut_for_messages():
    assert Ranges.of(range(0, 20, 2)).brief(3) == "0,2,4 and 7 more"


@given(sets)
def test_it_holds_what_a_set_holds_and_survives_text(numbers):
    ranges = Ranges.of(numbers)
    assert (list(ranges), len(ranges), bool(ranges)) == (sorted(numbers), len(numbers), bool(numbers))
    assert {number for number in range(-1, 63) if number in ranges} == numbers
    assert Ranges.parse(str(ranges)) == ranges


@given(sets, sets)
def test_its_algebra_is_a_sets_and_has_one_form(a, b):
    assert Ranges.of(a) | Ranges.of(b) == Ranges.of(a | b)
    assert Ranges.of(a) & Ranges.of(b) == Ranges.of(a & b)
    assert Ranges.of(a) - Ranges.of(b) == Ranges.of(a - b)


@given(sets, sets, st.integers(0, 70))
def test_positions_are_a_sorted_lists(numbers, positions, count):
    ordered = sorted(numbers)
    assert Ranges.of(numbers).at(Ranges.of(positions)) == Ranges.of(ordered[n] for n in positions if n < len(ordered))
    assert Ranges.of(numbers).first(count) == Ranges.of(ordered[:count])
