"""Mark each test that needs a service, by the fixtures that it uses. `make test-fast` runs the rest."""

import pytest

SERVICES = {"slurm", "forgetful_slurm", "sshd", "own_sshd", "minio", "moto", "airflow", "inline", "platform", "browser"}
SERVICES |= {"tutorial", "four_nodes", "seaweed"}


def pytest_itemcollected(item):
    if SERVICES.intersection(item.fixturenames):
        item.add_marker(pytest.mark.service)
