"""The quick check of `make test`: the package fits into each Airflow, and loads on the oldest."""

import json
import os
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ckpt_provider._runtime import compat, task_instance
from ckpt_provider._sandbox.daemons import run
from tests.install.environment import PROJECT, ROOT
from tests.versions import airflows

_LOAD = """
import importlib, json, pathlib, pkgutil, sys

import ckpt_provider, jinja2
from ckpt_provider._runtime import compat
from ckpt_provider.forms.checkpoints import Runs
from airflow import plugins_manager, settings
from airflow.models.dagbag import DagBag
from airflow.models.dataset import DatasetAliasModel
from airflow.providers_manager import ProvidersManager
from airflow.serialization.serialized_objects import SerializedDAG

for module in pkgutil.walk_packages(ckpt_provider.__path__, "ckpt_provider."):
    if "._" not in module.name:
        importlib.import_module(module.name)
assert compat.current_context() is None
bags = [DagBag(folder, include_examples=False) for folder in sys.argv[2:]]
dags = [dag for bag in bags for dag in bag.dags.values()]
DatasetAliasModel.__table__.create(settings.engine)  # serializing looks there
for dag in dags:
    SerializedDAG.from_json(SerializedDAG.to_json(dag))
page = pathlib.Path(settings.__file__).with_name("www").joinpath("templates/airflow/trigger.html").read_text()
macro = page[page.index("{% macro form_element") : page.index("{% endmacro %}")] + "{% endmacro %}"
pathlib.Path(sys.argv[1]).with_name("checkpoints.yaml").write_text("runs: {a: {path: /a}}")
runs, draw = Runs(sys.argv[1]), jinja2.Template(macro).module.form_element
assert '<option value="a"' in draw("runs", runs.gc_form()["runs"].dump())
assert 'type="text"' in draw("checkpoint", runs.admin_form()["checkpoint"].dump())
plugins_manager.ensure_plugins_loaded()
pathlib.Path(sys.argv[1]).write_text(json.dumps({
    "provider": "airflow-provider-ckpt" in ProvidersManager().providers,
    "plugins": sorted(plugin.name for plugin in plugins_manager.plugins if plugin.name.startswith("ckpt")),
    "errors": [each.import_errors for each in (*bags, plugins_manager) if each.import_errors],
    "scheduled": sorted(dag.dag_id for dag in dags if dag.timetable.can_be_scheduled),
    "dags": sorted(dag.dag_id for dag in dags),
}))
"""


@pytest.mark.parametrize("version", airflows.VERSIONS)
def test_every_requirement_is_met_by_what_that_airflow_pins(version):
    pinned = dict(line.split("==") for line in (airflows.PINS / f"{version}.txt").read_text().split())
    for requirement in map(Requirement, PROJECT["project"]["dependencies"]):
        assert pinned[canonicalize_name(requirement.name)] in requirement.specifier, requirement


@pytest.mark.parametrize("version", [(2, 11), (3, 1)])
def test_a_task_that_is_cleared_while_its_dag_run_goes_on_is_no_retry(version, monkeypatch):
    """These versions then leave ``clear_number`` as it is, and set ``max_tries`` to the last try plus ``retries``."""

    def attempt(try_number, max_tries):
        ids = {"dag_id": "d", "run_id": "r", "task_id": "t", "map_index": -1}
        ti = SimpleNamespace(try_number=try_number, max_tries=max_tries, **ids)
        return task_instance.attempt({"ti": ti, "dag_run": SimpleNamespace(clear_number=0)})

    monkeypatch.setattr(compat, "_VERSION", version)
    assert attempt(2, max_tries=1).retries(attempt(1, max_tries=1))
    assert not attempt(2, max_tries=2).retries(attempt(1, max_tries=1))


@pytest.mark.service
def test_the_provider_its_plugins_and_its_dags_load_on_the_oldest(tmp_path):
    check_that_it_loads_on_airflow_2(*airflows.install(airflows.OLDEST, tmp_path), tmp_path)


def check_that_it_loads_on_airflow_2(python, env, tmp_path):
    folders = [ROOT / "dags", ROOT / "examples"]
    env |= {"AIRFLOW_HOME": str(tmp_path), "HOME": os.environ["HOME"], "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "0"}
    run([python, "-c", _LOAD, tmp_path / "found.json", *folders], env)
    assert json.loads((tmp_path / "found.json").read_text()) == {
        "provider": True,
        "plugins": ["ckpt", "ckpt_cancelling"],
        "errors": [],
        "scheduled": ["checkpoint_gc", "checkpoint_lifecycle", "example_mlflow"],
        "dags": sorted(path.stem for folder in folders for path in folder.glob("*.py")),
    }
