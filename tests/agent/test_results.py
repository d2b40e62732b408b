"""Finding a log's last result, wherever the blocks in which it is read begin and end."""

import json
import os
import re
from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

from ckpt_provider._engine.agent import results

MARK = "::ckpt-result::"
PIECES = st.sampled_from(["\n", "\r", "x", " ", ":", "7", "[1]", "{", MARK, f"\n{MARK}"])


def search(*paths, longest=1000, depth=1000):
    return results.last_results([str(path) for path in paths], MARK, longest, depth)


def is_json(text):
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


@given(st.lists(PIECES, max_size=30).map("".join), st.integers(1, 40))
def test_it_is_the_last_line_that_holds_the_mark_and_json(tmp_path_factory, text, block):
    log = tmp_path_factory.getbasetemp() / "result.log"
    log.write_bytes(text.encode())
    printed = list(filter(is_json, re.findall(rf"(?<![^\r\n]){MARK}(?=([^\n]*\n?))", text)))
    with mock.patch.object(results, "_BLOCK_BYTES", block):
        assert search(log) == [{"text": printed[-1]} if printed else {}]


def test_limits_are_told_and_no_older_result_takes_the_place(tmp_path):
    log = tmp_path / "log"
    log.write_text(f"{MARK}1\n{MARK}12345\n{'x' * 100}")
    assert search(log, longest=5) == [{"text": "12345\n"}]
    assert search(log, longest=4) == [{"fault": "too long"}]
    assert search(log, depth=100) == [{"fault": "too deep"}]


def test_what_is_not_a_file_has_no_result(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert search(tmp_path / "pipe", tmp_path / "gone", os.devnull) == [{}, {}, {}]


def test_it_answers_in_part_when_its_time_is_up(tmp_path, monkeypatch):
    monkeypatch.setattr(results, "_SECONDS", -1)
    assert search(tmp_path / "a", tmp_path / "b") == [{}]
