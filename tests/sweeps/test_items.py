"""Reading items, and naming their outputs."""

import csv
import io
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ckpt_provider._engine.sweeps import items, items_file
from ckpt_provider._engine.sweeps.item_pattern import ItemPattern
from ckpt_provider._engine.sweeps.items import Items
from ckpt_provider.errors import InputError

CLEAN = Items(("sample", "lr"), [("007", "1e-3"), ("Zoë", "0.10")])
TABLE = "sample,lr\n007,1e-3\nZoë,0.10\n"


def read(content, name="items.csv", needed=("sample",)):
    data = content if isinstance(content, bytes) else content.encode()
    return items_file.read(data.decode(errors="surrogateescape"), name, needed)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", TABLE.replace(",", ";")),
        ("a.csv", "\ufeff" + TABLE.replace("\n", "\r\n")),
        ("a.csv", TABLE.replace("\n", "\r").rstrip()),
        ("a.csv", '"sample","lr"\n"007","1e-3"\n"Zoë","0.10"\n'),
        ("a.csv", "\n;\nsample;lr\n\n007;1e-3\n;\nZoë;0.10\n;\n"),
        ("a.csv", ",sample,lr,\n,007,1e-3,\n,Zoë,0.10\n"),
        ("a.csv", " sample , lr \n 007 , 1e-3 \nZoë,  0.10\n"),
        ("a.CSV", "sep=;\n" + TABLE.replace(",", ";")),
        ("a.tsv", TABLE.replace(",", "\t")),
        ("a.txt", TABLE.replace(",", "\t").encode("utf-16")),
        ("a.jsonl", '{"sample": "007", "lr": 1e-3}\n\n{"lr": 0.10, "sample": "Zo\\u00eb"}'),
        ("a", '[\n {"sample": "007", "lr": 1e-3},\n {"sample": "Zoë", "lr": 0.10}\n]'),
    ],
)
def test_a_file_gives_the_same_items_however_it_was_saved(name, content):
    assert read(content, name) == CLEAN


@given(
    st.lists(st.tuples(*[st.text("a0 ,;\t|\"'\n#$é", max_size=5).map("x{}".format)] * 2), min_size=1, max_size=4),
    st.sampled_from(",;\t"),
)
def test_quoted_values_are_kept_exactly(rows, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=csv.QUOTE_ALL).writerows([("sample", "note"), *rows])
    assert read(text.getvalue()).rows == rows


def test_a_plain_list_has_no_header_and_no_columns():
    assert read("\ufeffa, b\r\n\r\n 007 \r\n", "list.txt", ["item"]) == Items(("item",), [("a, b",), ("007",)])
    assert read("Item\tk\na\t1\n", "list.txt", ["item"]) == Items(("Item", "k"), [("a", "1")])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "Samples of May\n\n" + TABLE, "the header seems to be on line 3; remove the title"),
        ("a.csv", "Samples;\n" + TABLE.replace(",", ";"), "the header seems to be on line 2"),
        ("a.csv", "007,1e-3\n008,1e-4\n", "its header, line 1, has no column sample"),
        ("a.csv", TABLE + "x,0,5\n", "line 4 has 3 of the header's 2 columns"),
        ("a.csv", TABLE + "exported in May\n", "line 4 has 1 of the header's 2 columns"),
        ("a.csv", "sample,mass\n,kg\na,1\n", "line 2 has no sample to name its output"),
        ("a.csv", TABLE + "Total,\n", "line 4 seems to be a row of totals"),
        ("a.csv", TABLE + TABLE, "line 4 repeats the header"),
        ("a.csv", TABLE + '"x,1\ny,2\n', "check the quotes in the row that begins on line 4"),
        ("a.csv", ",sample\n0,a\n", "column 1 has a value on line 2, but no name"),
        ("a.csv", "sample,a;sample\nx,y;z\n", "may be split by commas or by semicolons"),
        ("a.csv", "sample,Sample\na,b\n", "'sample' and 'Sample' are both $ITEM_SAMPLE"),
        ("a.csv", TABLE.encode("cp1252"), "line 3 is not plain UTF-8"),
        ("a.csv", "sample,lr\n", "there are no items"),
        ("a.csv", "\n", "there are no items"),
        ("a.xlsx", "PK", "save it as CSV"),
        ("a.jsonl", '{"sample": "a"}\n{"sample": "b"', "line 2 is not JSON"),
        ("a.jsonl", '{"sample": "a"}\n{"sample": "b", "k": 1}', "line 2 has the fields sample, k, but the first"),
        ("a.jsonl", '{"sample": "a", "sample": "b"}', "line 1: sample is given twice"),
        ("a.jsonl", '{"sample": [1]}', "the sample of line 1 is a list"),
        ("a.jsonl", '{"sample": "a\\u0000"}', "holds a NUL"),
    ],
)
def test_a_file_that_is_in_doubt_is_refused_with_the_cause(name, content, message):
    with pytest.raises(InputError, match=f"^{name}: .*{re.escape(message)}"):
        read(content, name)


@pytest.mark.parametrize(
    "grid",
    [
        {"lr": ["1e-3", "-0.10"], "seed": range(2), "tag": "true"},
        '{"lr": [1e-3, -0.10], "seed": [0, 1], "tag": true}',
        "{'lr': [1e-3, -0.10], 'seed': (0, 1), 'tag': 'true'}",
        "lr = 1e-3, -0.10\n\nseed=0,1\ntag=true",
    ],
)
def test_a_grid_keeps_numbers_as_written(grid):
    rows = [(lr, seed, "true") for lr in ("1e-3", "-0.10") for seed in "01"]
    assert items.from_grid(grid) == Items(("lr", "seed", "tag"), rows)


@pytest.mark.parametrize("listed", [["a b", 7], ("a b", "7"), '["a b", 7]', "['a b', 7]", "a b\n\n7", iter(["a b", 7])])
def test_plain_items(listed):
    assert items.from_list(listed) == Items(("item",), [("a b",), ("7",)])


@pytest.mark.parametrize(
    ("reader", "value", "message"),
    [
        (items.from_list, [], "there are no items"),
        (items.from_list, {"lr": [1]}, "write a list"),
        (items.from_list, "[007]", "cannot read it as JSON"),
        (items.from_list, ["x" * 100_001], "is over 100,000 bytes"),
        (items.from_list, range(10**12), "more than 250,000 items"),
        (items.from_grid, {"a": range(10**12), "b": range(10**12)}, "more than 250,000 items"),
        (items.from_grid, {"a": []}, "a has no values"),
        (items.from_grid, "a=1\na=2", "a is given twice"),
        (items.from_grid, "a=1,2 b=3", "write a line like"),
        (items.from_grid, "a=[1,2]", "write a line like"),
    ],
)
def test_bad_items_are_refused(reader, value, message):
    with pytest.raises(InputError, match=message):
        reader(value)


def test_fields_are_matched_by_their_variables():
    pattern = ItemPattern.parse("~/out/run {Sample ID}/{k}.d/")
    assert pattern.names(items.from_list([{"K": "{0}", "sample-id": "a/b"}])) == ["run a/b/{0}.d"]
    assert pattern.shape == ItemPattern.parse("~/out/run {x}/{y}.d").shape


@pytest.mark.parametrize(
    ("pattern", "listed", "message"),
    [
        ("out/{item}", ["../x"], "has '..' for a name"),
        ("out/.{item}", ["."], "has '..' for a name"),
        ("out/{item}/x", [".ckpt"], "has '.ckpt' for a name"),
        ("out/{item}", ["/etc/x"], "has an empty name"),
        ("out/{item}", [""], "has an empty name"),
        ("out/{item}", ["é" * 128], "more than 255 bytes"),
        ("out/{item}/../x", ["a"], "after its first field"),
        ("out/{item}", ["a", "b", "a"], "is listed twice"),
        ("out/{item}", ["a/b", "a"], "'a/b' would lie inside 'a'"),
        ("out/{a}{b}", [{"a": 1, "b": 11}, {"a": 11, "b": 1}], "would both write '111'"),
        ("out/{lr}", [{"lr": 1, "seed": 1}, {"lr": 1, "seed": 2}], "such as {seed}, to item_output"),
        ("out/{sed}", [{"seed": 1}], "did you mean {seed}"),
        ("out/{seed:03d}", [{"seed": 1}], "a field takes no format"),
        ("out/all.txt", ["a"], "must hold fields in braces"),
        ("out/{a}", [{"a": 1, "Output": 2}], "rename the field output"),
    ],
)
def test_outputs_that_clash_or_leave_the_folder_are_refused(pattern, listed, message):
    with pytest.raises(InputError, match=re.escape(message)):
        ItemPattern.parse(pattern).names(items.from_list(listed))
