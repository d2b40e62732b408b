"""What holds for every tab."""

import re
import sys
from pathlib import Path

import ckpt_ui
import httpx
import pytest
from ckpt_ui._app import create_app
from fastapi import FastAPI

from ckpt_provider._sandbox.airflow import USER, VIEWER
from ckpt_provider._sandbox.daemons import run

ROUTES = [
    (method.upper(), "/ckpt" + re.sub(r"\{\w+\}", "1", path.replace("{dag_id}", "no_tiles")))
    for path, methods in create_app(FastAPI()).openapi()["paths"].items()
    for method in methods
    if path != "/api/overview"  # it is of no one DAG, so test_overview.py checks who gets what
]


@pytest.mark.parametrize(("method", "path"), ROUTES)
def test_every_route_needs_a_login_and_only_reading_is_for_viewers(status, method, path):
    request = {"params": {"run_id": "none", "task_id": "task"}, "json": {}}
    assert path.startswith("/ckpt/api/dags/no_tiles/")
    assert status(None, method, path, **request) == 401
    assert status(VIEWER, method, path, **request) == (404 if method == "GET" else 403)
    assert status(USER, method, path, **request) == 404


def test_pages_may_load_nothing_from_elsewhere_and_run_no_inline_script(airflow):
    page = httpx.get(f"{airflow.url}/ckpt/static/tiles/index.html", timeout=60, trust_env=False)
    assert "<title>Tiles</title>" in page.text
    assert page.headers["Content-Security-Policy"].startswith("default-src 'self';")


def test_no_script_turns_text_into_markup():
    scripts = {path.name: path.read_text("utf-8") for path in Path(ckpt_ui.__file__).parent.rglob("*.js")}
    assert "dom.js" in scripts
    assert not [name for name, text in scripts.items() if re.search(r"(inner|outer|Adjacent)HTML|\.write\(", text)]


def test_tasks_do_not_load_the_web_app_and_the_web_app_has_no_way_to_the_cluster():
    script = "import sys, ckpt_ui.plugin; print(*sys.modules); import ckpt_ui._app; print(*sys.modules)"
    in_a_task, in_the_server = map(str.split, run([sys.executable, "-c", script]).splitlines()[-2:])
    assert "ckpt_ui._app" not in in_a_task
    assert not {f"ckpt_provider._engine.transport.{way}" for way in ("ssh", "openssh", "local")} & set(in_the_server)
