"""Sweeps in the Tiles tab, in Chromium."""

from collections import Counter

from playwright.sync_api import expect

from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.sweeps import items, ui_models
from ckpt_provider._engine.sweeps.item_list import ItemList
from ckpt_provider._engine.sweeps.item_pattern import ItemPattern
from ckpt_provider._sandbox.daemons import wait_until
from tests.arrays import large
from tests.ui.test_tiles import MARKUP, runs_of, show_published, trigger_from_the_form


def test_a_grid_from_the_form_is_shown_by_its_axes_and_backfilled_cause_by_cause(visitor, airflow, site, conn_id):
    command = (
        'echo "$ITEM_LR $ITEM_SEED" >> starts\n'
        "[ -e mended ] || case $ITEM_LR-$ITEM_SEED in\n"
        "1e-3-007) echo no data; exit 3;; 0.10-3) echo diverged; exit 3;; esac\n"
        'echo "$ITEM_LR $ITEM_SEED" > "$ITEM_OUTPUT"'
    )
    grid = '{"lr": [1e-3, 1e-4, 0.10], "seed": ["007", 1, 2, 3]}'
    form = {"ssh_conn_id": conn_id, "workdir": site.work, "grid": grid, "item_output": "out/{lr}_{seed}.json"}
    form |= {"command": command, "max_attempts": 1, "poll_interval": 1}
    page, tab = visitor.page, visitor.tab
    first = trigger_from_the_form(visitor, form, "slurm_sweep")
    page.get_by_role("link", name="Tiles", exact=True).click()
    expect(tab.locator("#legend")).to_have_text("Done 10Failed 2")
    expect(tab.locator("#headline")).to_have_text(f"10 of 12 items done{site.work}/out/{{lr}}_{{seed}}.json")
    expect(tab.locator("#grid thead th")).to_have_text(["lr", "seed", "007", "1", "2", "3"])
    expect(tab.locator("#grid tbody th")).to_have_text(["1e-3", "1e-4", "0.10"])
    tab.get_by_label("Across").select_option("lr")
    expect(tab.locator("#grid tbody th")).to_have_text(["007", "1", "2", "3"])
    tab.locator("#grid td").last.get_by_role("button", name="0.10_3.json · Failed").click()
    expect(tab.locator("#tile h2")).to_have_text("0.10_3.json")
    expect(tab.locator("#tile pre")).to_have_text("diverged")

    tab.get_by_role("button", name="Table").click()
    names = tab.locator("#table tbody th")
    tab.get_by_label("Filter").fill("seed=7")
    expect(names).to_have_text(["1e-3_007.json", "1e-4_007.json", "0.10_007.json"])
    tab.get_by_role("button", name="lr", exact=True).click()
    expect(names).to_have_text(["1e-4_007.json", "1e-3_007.json", "0.10_007.json"])
    tab.get_by_role("button", name="lr", exact=True).click()
    expect(names).to_have_text(["0.10_007.json", "1e-3_007.json", "1e-4_007.json"])
    tab.get_by_label("Filter").fill("")
    tab.locator("#legend").get_by_role("button", name="Failed").click()
    expect(names).to_have_text(["0.10_3.json", "1e-3_007.json"])
    tab.locator("#causes .entry", has_text="no data").locator(".cause").click()
    expect(names).to_have_text(["1e-3_007.json"])
    assert wait_until(lambda: first.outcome, "the run to end", every=0.5) == "failed"
    assert first.xcom("sweep", "report")["failed_items"] == ["1e-3_007.json", "0.10_3.json"]

    site.write("mended", "")
    tab.get_by_role("button", name="Backfill failed items").click()
    tab.locator("dialog").get_by_label("diverged").uncheck()
    tab.get_by_role("button", name="Start a run for 1 item").click()
    expect(tab.locator("#legend")).to_have_text("Done 1Done by other runs 10Missing, not in this run 1")
    expect(tab.locator("#notices")).to_contain_text("The sweep is not complete: it lacks 1 item")
    tab.get_by_role("button", name="Backfill missing items").click()
    tab.get_by_role("button", name="Start a run for 1 item").click()
    expect(tab.locator("#legend")).to_have_text("Done 1Done by other runs 11")
    last = runs_of(airflow, "slurm_sweep")[-1]
    assert wait_until(lambda: last.xcom("sweep", "report"), "the report", every=0.5)["complete"]
    points = [f"{lr} {seed}" for lr in ("1e-3", "1e-4", "0.10") for seed in ("007", "1", "2", "3")]
    assert Counter(site.read("starts").splitlines()) == Counter([*points, "1e-3 007", "0.10 3"])
    assert [site.read(f"out/{point.replace(' ', '_')}.json").strip() for point in points] == points


def published_sweep(total, failed):
    values = large.published(large.ledger_of(total, Ranges.parse(f"1-{total // 2}"), Ranges.of(failed)))
    values["tile_map"]["noun"] = "item"
    return values


def test_a_partial_table_says_so_and_has_the_failed_first(visitor, airflow):
    first = {n: [f"run{n}", str(n % 7), "plain"] for n in range(1, 301)}
    tables = {
        "item_table": {"fields": ["k", "note"], "rows": first},
        "active_items": {"fields": ["k", "note"], "rows": {77_777: ["run77777", "-1.5", MARKUP]}},
    }
    page = show_published(visitor, "never_run", published_sweep(100_000, [77_777]) | tables)
    names = page.locator("#table tbody th")
    expect(page.locator("#listed")).to_contain_text("The table has 301 of the 100,000 items")
    expect(page.locator("#table tbody tr").first).to_contain_text(f"run77777Failed-1.5{MARKUP}Ran out of time")
    assert page.locator("body script, body img").count() == 0
    expect(names).to_have_count(200)
    page.get_by_role("button", name="Show more").click()
    expect(names).to_have_count(301)
    page.get_by_role("button", name="Item", exact=True).click()
    expect(names.nth(9)).to_have_text("run10")
    page.get_by_label("Filter").fill("k < 0 time")
    expect(names).to_have_text(["run77777"])
    page.get_by_role("button", name="Map").click()
    page.locator("#map").press("End")
    expect(page.locator("#tile")).to_contain_text("Item 100000Waiting")


def test_a_long_name_shows_its_end(visitor):
    table = {"fields": [], "rows": {1: ["model" * 30 + "/seed1"], 2: ["short"]}}
    page = show_published(visitor, "never_run", published_sweep(2, [2]) | {"item_table": table})
    name = page.locator("#table tbody button", has_text="seed1")
    cell, text = name.bounding_box(), name.locator("bdi").bounding_box()
    assert text["x"] < cell["x"] < text["x"] + text["width"] <= cell["x"] + cell["width"]


def test_items_whose_values_were_masked_alike_do_not_share_a_cell(visitor):
    grid = {"axes": [["a", "b"], ["***", "***"]], "numbers": [[1, 4]], "name_pattern": "{model}_{key}"}
    table = {"fields": ["model", "key"], "grid": grid}
    page = show_published(visitor, "never_run", published_sweep(4, []) | {"item_table": table})
    expect(page.locator("#table tbody th")).to_have_text(["a_***", "a_***", "b_***", "b_***"])


def test_a_grid_of_100000_has_every_item_by_name(visitor, airflow):
    grid, pattern = items.from_grid({"a": range(100), "b": range(50), "c": range(20)}), ItemPattern.parse("{c}/{a}-{b}")
    names = pattern.names(grid)
    table = ui_models.grid_table(ItemList(["from an earlier run"]).followed_by(grid, names), names, "{c}/{a}-{b}")
    assert len(table.model_dump_json()) < 2000
    values = published_sweep(100_000, [77_777]) | {"item_table": table.model_dump(mode="json")}
    page = show_published(visitor, "never_run", values)
    expect(page.locator("#grid td")).to_have_count(2000)
    page.get_by_label("Filter").fill("failed")
    page.get_by_role("button", name=f"{names[77_776]} · Failed").click()
    expect(page.locator("#tile .values")).to_have_text("a77b38c16Number77777")
