"""The wheel, as someone gets it who has never seen the checkout."""

import re
import signal
import zipfile
from pathlib import Path

import httpx
import pytest

from ckpt_provider._sandbox.daemons import wait_until
from tests.install.environment import ROOT, Environment


def files(folder):
    found = [path for path in (ROOT / folder).rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    return {str(path.relative_to(ROOT / folder)) for path in found}


def check_that_restore_works(environment, shown):
    """As the tab's button asks for it: first from the trash, and then from S3, as once the undo window has passed."""
    url, user, password = re.search(r"Airflow is at (\S+)  user: (\S+)  password: (\S+)", shown).groups()
    shell = re.search(r"in another terminal: (\S+)", shown)[1]
    assert environment.run(shell, "-c", "command -v s5cmd").strip() == str(Path(shell).with_name("bin") / "s5cmd")
    with httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
        token = client.post("/auth/token", json={"username": user, "password": password}).json()["access_token"]
        client.headers["Authorization"] = f"Bearer {token}"

        def restore(step):
            conf = {"run": "m4", "action": "restore", "checkpoint": f"opt_step-{step}", "poll_interval": 1}
            runs = "/api/v2/dags/checkpoint_admin/dagRuns"
            client.post(runs, json={"dag_run_id": f"r{step}", "conf": conf, "logical_date": None}).raise_for_status()
            run = f"{runs}/r{step}"
            wait_until(lambda: client.get(run).json()["end_date"], "the restore", seconds=300, every=0.5)
            result = client.get(f"{run}/taskInstances/admin/xcomEntries/return_value")
            assert result.is_success, client.get(f"{run}/taskInstances/admin/xcomEntries/failure").text
            environment.run(shell, "-c", f"test -s m4/opt_step-{step}/accelerator_state/states.pt")
            return result.json()["value"]["source"]

        assert restore(200) == "the trash"
        environment.run(shell, "-c", "rm -r $(find m4/.ckpt -name '*.closed' -prune)")
        assert restore(100) == "s3://demo/m4"


@pytest.mark.service
@pytest.mark.xdist_group("wheel")
def test_the_wheel_is_whole_and_runs_the_demo(tmp_path):
    environment = Environment(tmp_path)
    wheel = environment.build()
    places = {
        "ckpt_provider": "ckpt_provider",
        "dags": "ckpt_provider/dags",
        "examples": "ckpt_provider/examples",
        "plugins/ckpt_ui": "ckpt_ui",
    }
    shipped = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert shipped == {f"{place}/{name}" for folder, place in places.items() for name in files(folder)}

    environment.install_with_uv("--constraint", ROOT / "pins.txt", f"{wheel}[demo]")
    environment.check_that_everything_loads()
    with environment.started("ckpt", "demo", "--ui") as (demo, log):
        wait_until(lambda: demo.poll() is not None or "Ctrl-C" in log.read_text(), "the demo", seconds=1200, every=1)
        shown = log.read_text()
        assert demo.poll() is None, shown[-8000:]
        environment.check_the_demo(shown)
        check_that_restore_works(environment, shown)
        demo.send_signal(signal.SIGINT)
