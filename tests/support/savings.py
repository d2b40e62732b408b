"""Costs that a task pays once, and that a process which plays hundreds of tasks would pay again and again."""

import functools
from unittest import mock

import pytest
from airflow.sdk._shared.secrets_masker import reset_secrets_masker
from botocore.loaders import JSONFileLoader


@pytest.fixture(scope="session", autouse=True)
def aws_models_are_read_once():
    """Each new client parses megabytes of JSON that describe AWS."""
    with mock.patch.object(JSONFileLoader, "load_file", staticmethod(functools.cache(JSONFileLoader().load_file))):
        yield


@pytest.fixture(autouse=True)
def no_secrets_of_earlier_tests():
    """For each new secret, Airflow compiles one pattern of all that it knows. A worker forgets them with each task."""
    reset_secrets_masker()
