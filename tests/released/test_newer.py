"""What a newer release stores: unknown fields survive our rewrites, and a higher format is refused."""

import importlib
import json
import pkgutil
import typing

import pytest
from pydantic import BaseModel

from ckpt_provider import _engine
from ckpt_provider._engine.arrays.ledger import Resources
from ckpt_provider._engine.operation import TaskAttempt
from ckpt_provider._engine.state.store import DamagedError, Stored, decode, encode
from ckpt_provider._engine.state.stored_part import StoredPart
from ckpt_provider.errors import InputError
from tests.released.frozen import newest_ledger

NEWS = {"added_later": {"path": "caf\udce9", "sizes": [1, 2.5, None]}}


def models_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
        for field in annotation.model_fields.values():
            yield from models_in(field.annotation)
    for argument in typing.get_args(annotation):
        yield from models_in(argument)


def descendants(kind):
    return [each for child in kind.__subclasses__() for each in (child, *descendants(child))]


def test_every_model_inside_a_stored_file_keeps_unknown_fields():
    for module in pkgutil.walk_packages(_engine.__path__, f"{_engine.__name__}."):
        if not module.name.endswith(".reporter"):
            importlib.import_module(module.name)
    models = {model for kind in descendants(Stored) for model in models_in(kind)}
    assert TaskAttempt in models
    assert [model for model in models if not issubclass(model, StoredPart)] == [], "make each a StoredPart"


def add_news(folder, *places):
    """Put an unknown field in each place of the folder's ledger. Returns what reads them from its newest revision."""

    def objects(ledger):
        return [place(ledger) for place in (lambda whole: whole, *places)]

    path = newest_ledger(folder)
    ledger = json.loads(path.read_text())
    for each in objects(ledger):
        each.update(NEWS)
    path.write_text(json.dumps(ledger))

    def kept():
        assert newest_ledger(folder) != path
        return [each.items() >= NEWS.items() for each in objects(json.loads(newest_ledger(folder).read_text()))]

    return kept


def test_a_campaign_keeps_them(released, site):
    released.requeue("plain/.ckpt/tiles/*")
    second = TaskAttempt(name="cube/second/tiles/-1").key
    kept = add_news(
        *site.work.glob("plain/.ckpt/tiles/*"),
        lambda ledger: ledger["batches"][0],
        lambda ledger: ledger["batches"][0]["raised"],
        lambda ledger: ledger["failures"]["2"][0]["had"],
        lambda ledger: ledger["runs"][second]["caller"],
        lambda ledger: ledger["runs"][second]["policy"],
        lambda ledger: ledger["trace"]["arrays"][0],
    )
    site.campaign("later", script_path="plain.sh", tile_output="plain/tile{tile}.txt", tiles="9").step()
    assert all(kept())


def test_a_catalog_keeps_them(released, run):
    kept = add_news(
        run.state,
        lambda catalog: catalog["pins"]["checkpoint-20"],
        lambda catalog: catalog["errands"]["1"],
        lambda catalog: catalog["copies"]["checkpoint-60"][0],
    )
    run.admin("pin", 50).finish()
    assert all(kept())


def test_a_jobs_ledger_keeps_them_for_the_next_job(released, site):
    kept = add_news(site.work / ".ckpt/jobs" / TaskAttempt(name="jobs/first/array/-1").key)
    site.job("jobs/first/array/-1", try_number=2, command="true", array="0-3").step()
    assert all(kept())


def test_they_decide_nothing():
    assert Resources.model_validate(NEWS) == Resources() != Resources(minutes=1)
    assert len({Resources.model_validate(NEWS), Resources()}) == 1


class Third(Stored):
    FORMAT = 3


@pytest.mark.parametrize("number", [1, 3])
def test_a_file_is_read_up_to_its_kinds_format_and_written_in_that(number):
    value = decode(Third, json.dumps({"format": number}), "x.json")
    assert (value.format, encode(value)) == (number, '{"format":3}')
    assert Third().format == 3


def test_a_higher_format_is_refused():
    with pytest.raises(InputError, match=r"x\.json has format 4; upgrade"):
        decode(Third, '{"format": 4}', "x.json")


@pytest.mark.parametrize("number", [0, "1", None, 1.5])
def test_what_is_no_format_is_damage(number):
    with pytest.raises(DamagedError):
        decode(Third, json.dumps({"format": number}), "x.json")
