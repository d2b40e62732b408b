"""The wheel, as someone gets it who has never seen the checkout."""

import zipfile

import pytest

from tests.install.environment import ROOT, Environment


def files(folder):
    found = [path for path in (ROOT / folder).rglob("*") if path.is_file() and path.suffix != ".pyc"]
    return {str(path.relative_to(ROOT / folder)) for path in found}


@pytest.mark.service
@pytest.mark.xdist_group("wheel")
@pytest.mark.timeout(1500)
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
    environment.check_the_demo()
