"""The params of every shipped DAG: what the form shows, and what a run's conf may hold."""

from copy import copy

import pytest
from airflow.providers.common.compat.sdk import DAG
from airflow.serialization.serialized_objects import DagSerialization
from jsonschema import Draft202012Validator

from ckpt_provider.forms import ci_tests, slurm_sweep, tiled_array, train_resume
from ckpt_provider.forms.checkpoints import Runs
from tests.support.forms import MANY_LINES, OPEN, REQUIRED

TEXT, INTEGER = {"type": ["null", "string"]}, {"type": ["null", "integer"]}
NAME_OR_STEP = {"type": ["null", "string", "integer"]}
RELEASED = {
    "tiled_array": {"tiles_per_job": {"type": "integer", "minimum": 1}, "extension": TEXT, "jobname": TEXT},
    "train_resume": {
        "script_path": TEXT,
        "path": TEXT,
        "order": TEXT | {"enum": [None, "step", "time"]},
        "final_step": INTEGER,
    },
    "ci_tests": {
        "repository": TEXT,
        **dict.fromkeys(("pr_number", "gpu_num", "queue_timeout", "cpus"), INTEGER | {"minimum": 0}),
        **dict.fromkeys(("marker_sets", "images"), {"type": ["null", "array"], "items": {"type": "string"}}),  # noqa: RUF024
    },
    "checkpoint_gc": {"runs": {"type": ["null", "array"]}},
    "checkpoint_lifecycle": {"runs": {"type": ["null", "array"]}, "checkpoint": NAME_OR_STEP},
    "checkpoint_admin": {"run": TEXT, "checkpoint": NAME_OR_STEP},
}
"""The first release's schemas, where they allowed more than the type of their default."""
VALUES = [None, "", "x", "step", "time", -1, 0, 1, 10**6, 0.5, [], ["x"], [1]]


@pytest.fixture(scope="module", params=["runs: {a: {path: /a}, b: {path: /b}}", None], ids=["a config", "no config"])
def forms(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dags")
    if request.param:
        (folder / "checkpoints.yaml").write_text(request.param)
    runs = Runs(str(folder / "dag.py"))
    return {
        "checkpoint_admin": runs.admin_form(),
        "checkpoint_gc": runs.gc_form(),
        "checkpoint_lifecycle": runs.lifecycle_form(),
        "ci_tests": ci_tests.form(),
        "slurm_sweep": slurm_sweep.FORM,
        "tiled_array": tiled_array.FORM,
        "train_resume": train_resume.FORM,
    }


def as_the_server_has_them(form):
    """With a schedule, for which Airflow insists that every default is valid."""
    dag = DAG("copy", schedule="@daily", params=form)
    dag.validate()
    return DagSerialization.from_dict(DagSerialization.to_dict(dag)).params


each_form = pytest.mark.parametrize("dag_id", OPEN)


@each_form
def test_the_few_fields_that_matter_come_first_and_name_no_section(forms, dag_id):
    sections = {name: param.schema.get("section") for name, param in forms[dag_id].items()}
    assert [name for name in sections if not sections[name]] == list(sections)[: len(OPEN[dag_id])] == OPEN[dag_id]
    assert all(title.replace(" ", "").isalpha() for title in sections.values() if title)


@each_form
def test_only_what_has_no_default_and_cannot_be_left_out_must_be_filled_in(forms, dag_id):
    empty = {name for name, each in forms[dag_id].items() if each.value is None and "null" not in each.schema["type"]}
    assert empty - {"run"} == set(REQUIRED[dag_id])
    assert empty <= set(OPEN[dag_id])


@each_form
def test_each_field_has_one_type_and_only_lists_and_scripts_get_many_lines(forms, dag_id):
    """With two types, Airflow 3 shows a large box and parses its text as JSON, and Airflow 2 takes only a number."""
    for name, param in forms[dag_id].items():
        schema = param.schema
        if isinstance(param.value, bool):
            assert "type" not in schema, f"the switch {name} would be marked as required"
            continue
        (kind,) = {schema["type"]} if isinstance(schema["type"], str) else set(schema["type"]) - {"null"}
        is_a_box = schema.get("format") == "multiline" or (kind == "array" and "examples" not in schema)
        assert is_a_box == (name in MANY_LINES.get(dag_id, ())), name
        assert None not in schema.get("enum", ()), name


@pytest.mark.parametrize("dag_id", RELEASED)
def test_every_conf_that_the_first_release_took_is_still_taken(forms, dag_id):
    params = as_the_server_has_them(forms[dag_id])
    params.validate()
    for name, released in RELEASED[dag_id].items():
        for value in filter(Draft202012Validator(released).is_valid, VALUES):
            assert params.deep_merge({name: value}).get_param(name).resolve(raises=True) == value
            assert copy(forms[dag_id][name]).resolve(value) == value  # as a worker checks it


@pytest.mark.parametrize(
    ("dag_id", "conf"),
    [
        ("slurm_sweep", {"items": [{"lr": 1}], "grid": {"lr": [1]}, "redo": ["a"], "min_size": 5}),
        ("tiled_array", {"min_size": 5}),
        ("checkpoint_admin", {"run": "added since"}),
        ("checkpoint_gc", {"runs": ["added since"]}),
        ("checkpoint_lifecycle", {"runs": ["added since"]}),
    ],
)
def test_a_conf_may_hold_more_than_the_form_offers(forms, dag_id, conf):
    assert as_the_server_has_them(forms[dag_id]).deep_merge(conf).validate().items() >= conf.items()


@pytest.mark.parametrize(
    ("dag_id", "name", "value"),
    [
        ("checkpoint_admin", "checkpoint", [5]),
        ("checkpoint_gc", "plan_only", "false"),
        ("checkpoint_gc", "plan_only", None),
    ],
)
def test_a_value_of_another_type_is_still_refused(forms, dag_id, name, value):
    with pytest.raises(ValueError, match=f"Invalid input for param {name}"):
        as_the_server_has_them(forms[dag_id]).deep_merge({name: value}).validate()
