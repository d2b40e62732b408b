import pytest
from ckpt_ui._backfill import Changes, conf_for, run_variables

from ckpt_provider.errors import InputError

PARAMS = {"tiles": None, "redo": None, "memory": None, "time": "1:00:00", "directory": "./"}


def test_a_backfill_keeps_the_other_params_and_neither_redoes_nor_resets():
    first = {"directory": "/w", "tiles": "1-64", "redo": "1-8", "reset_all_tiles": True, "memory": "2G", "time": "5"}
    changes = Changes.read(tiles="3, 17,18", memory=" 16G ", time="")
    assert conf_for(changes, first, PARAMS) == {"directory": "/w", "tiles": "3,17-18", "memory": "16G", "time": "5"}


@pytest.mark.parametrize(
    ("changes", "params", "message"),
    [
        ({"tiles": ""}, PARAMS, "at least one tile"),
        ({"tiles": "1-x"}, PARAMS, "cannot read '1-x'"),
        ({"tiles": "1", "memory": "lots"}, PARAMS, "Write it like 16G"),
        ({"tiles": "1", "time": "soon"}, PARAMS, "Write it like 2:00:00"),
        ({"tiles": "1", "directory": "/"}, PARAMS, "unknown key 'directory'"),
        ({"memory": "4G"}, {}, "no text param named memory"),
        ({"tiles": "3"}, {"tiles": 64}, "no text param named tiles"),
    ],
)
def test_a_wish_that_cannot_be_met_is_explained(changes, params, message):
    with pytest.raises(InputError, match=message):
        conf_for(Changes.read(**changes), {}, params)


def test_a_sweep_is_chosen_from_by_its_own_param():
    params = PARAMS | {"item_numbers": None}
    assert conf_for(Changes.read(item_numbers="0,1"), {}, params, "item") == {"item_numbers": "0-1"}
    assert conf_for(Changes.read(), {}, PARAMS, "item") == {}
    with pytest.raises(InputError, match="at least one item"):
        conf_for(Changes.read(), {}, params, "item")


@pytest.mark.parametrize(
    ("template", "variables"),
    [
        ("out/{{ ds }}/{{ macros.ds_add(ts_nodash, 1) }}", ["ds", "ts_nodash"]),
        ("{% if dag_run.logical_date %}{{ ti.run_id }}{% endif %}", ["logical_date", "run_id"]),
        ("ds/run_id/{tile} {{ params.ds }} {{ params['run_id'] }} {{ params.outputs }} {{ dag_run.conf }}", []),
    ],
)
def test_only_what_differs_from_run_to_run_is_warned_of(template, variables):
    assert run_variables({"task": template}) == variables
