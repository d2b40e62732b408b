"""The trainers' pointer files, after a person has edited one to go back to an earlier step."""

import pytest

from ckpt_provider._engine.agent.json_files import json_facts
from ckpt_provider._engine.agent.scan import pointer_text
from ckpt_provider._engine.checkpoints.layouts.builtin import LAYOUTS
from ckpt_provider._engine.checkpoints.snapshot import pointers
from ckpt_provider.errors import InputError

FILES = {
    "m4": "latest_opt_step_dir",
    "deepspeed": "latest",
    "megatron": "latest_checkpointed_iteration.txt",
    "easyr1": "checkpoint_tracker.json",
}
CLEAN = [
    ("m4", "/a b/é [x]/opt_step-20\n", "opt_step-20"),
    ("deepspeed", "global_step20\n", "global_step20"),
    ("megatron", "20\n", 20),
    ("easyr1", '{\n  "last_global_step": 20,\n  "last_actor_path": "/é"\n}\n', 20),
]


@pytest.fixture
def said(tmp_path):
    def read(layout, data):
        path = tmp_path / FILES[layout]
        path.write_bytes(data)
        found = {"text": pointer_text(str(path)), "error": None, "facts": json_facts(str(path))}
        (only,) = pointers.read(LAYOUTS[layout], {path.name: found})
        return only.fault or only.name or only.step

    return read


def test_every_editor_gives_the_same_pointer(said, saved):
    assert [said(layout, saved(text)) for layout, text, _ in CLEAN] == [meant for *_, meant in CLEAN]


@pytest.mark.parametrize(
    ("layout", "text", "meant"),
    [
        *[("megatron", text, 20) for text in ("0000020", " 20 ", '"20"', "20.0")],
        *[("m4", text, "opt_step-20") for text in ("~/a/opt_step-20/", "'./opt_step-20'", "D:\\a\\opt_step-20")],
        ("easyr1", '{"last_global_step": "20"}', 20),
        ("easyr1", '{"last_global_step": 20.0}', 20),
        ("megatron", "\r\n", "latest_checkpointed_iteration.txt is empty; the trainer may be rewriting it"),
        ("megatron", "20\n30", "latest_checkpointed_iteration.txt does not hold one line of text"),
        ("easyr1", '{"Last_Global_Step": 20}', "checkpoint_tracker.json has no last_global_step"),
    ],
)
def test_what_people_type(said, layout, text, meant):
    assert said(layout, text.encode()) == meant


def test_a_collection_goes_by_an_edited_pointer_and_stops_at_one_in_doubt(run):
    run.save("megatron", 10, 20, 1000, 2000)
    run.write({FILES["megatron"]: "1,000"})
    with pytest.raises(InputError, match="1,000"):
        run.latest()
    assert run.collect(keep_last=1)["deleted"] == []
    run.write({FILES["megatron"]: "1000\r\n".encode("utf-16")})
    assert run.latest()["step"] == 1000
    assert run.collect(keep_last=1)["deleted"] == ["iter_0000010", "iter_0000020"]


def test_a_pointer_that_a_crash_filled_with_zeros_is_in_doubt(said):
    assert said("megatron", bytes(5)).endswith("does not hold one line of text")
