"""The steps that the tests of the Checkpoints tab share."""

from playwright.sync_api import expect

from ckpt_provider._sandbox.daemons import wait_until


def finished(run):
    wait_until(lambda: run.outcome, "the run to end", seconds=300, every=0.5)
    return run


def row(tab, name):
    return tab.locator("#rows").get_by_role("row").filter(has_text=name)


def confirm(tab, action, note=""):
    tab.get_by_label("Note").fill(note)
    tab.locator("dialog").get_by_role("button", name=action, exact=True).click()
    expect(tab.locator("dialog")).to_be_hidden()
