"""How summaries become the overview's rows. No service is needed."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest
from ckpt_ui._overview import campaigns, folders
from ckpt_ui._overview.disk_trend import Trend, trend
from ckpt_ui._summaries import Found, TaskIds

from ckpt_provider._engine.summaries import (
    Best,
    CampaignSummary,
    FailedEval,
    FailureSummary,
    FolderSummary,
    ListedFolder,
    ListedRun,
    Origin,
    Save,
    Selection,
    TrainingSummary,
)
from ckpt_provider._runtime import summary_keys

NOW, MINUTE, HOUR, DAY = 1_800_000_000, 60, 3600, 86400
GIB = 2**30


def found(summary, age, dag="gc", task="collect", state="success", **origin):
    """What a task published ``age`` seconds ago."""
    ids = TaskIds(dag_id=dag, run_id=f"{age} s ago", task_id=task, map_index=-1)
    whose = Origin(**{"conn_id": "hpc", "asked": summary.path, "began": NOW - age} | origin)
    return Found(summary, whose, ids, datetime.fromtimestamp(NOW - age, UTC), state)


def save(step, age):
    return Save(name=f"checkpoint-{step}", step=step, saved=NOW - age)


def look(path, age, kind="collection", facts=None, **who):
    return found(FolderSummary(kind=kind, path=path, at=NOW - age, **facts or {}), age, **who)


def training(path, age, job="running", state="deferred", **who):
    summary = TrainingSummary(path=path, at=NOW - age, state=job, job_id="7", detail="it has written nothing for 1 h")
    return found(summary, age, **{"dag": "train_resume", "task": "train", "state": state} | who)


def failure(path, age, state="failed", **who):
    return found(FailureSummary(path=path, at=NOW - age, message="no such file"), age, state=state, **who)


def selection(age, runs, configured=None, dag="gc"):
    listed = {name: ListedRun(conn_id="hpc", pattern=f"/{name}/*", folders=each) for name, each in runs.items()}
    kind = "partial selection" if configured else "selection"
    return found(
        Selection(kind=kind, path="", at=0, configured=configured or list(runs), runs=listed), age, dag, "select"
    )


def rows(*summaries, samples=None):
    return folders.rows(summaries, samples or {}, NOW)


def row(*summaries, **more):
    (only,) = rows(*summaries, **more)
    return only


def texts(shown):
    return [each.text for each in shown.problems]


def test_errors_come_first_then_warnings_then_training_then_the_newest():
    shown = rows(
        look("/old", 60, facts={"latest": save(1, 9 * DAY)}),
        look("/new", 60, facts={"latest": save(1, DAY)}),
        training("/running", 60),
        look("/warned", 60, facts={"warnings": ["The disk of /warned has 1 GiB left"]}),
        training("/stalled", 90, "stalled"),
        look("/warned long ago", 30 * DAY, facts={"warnings": ["x"]}),
    )
    assert [each.name for each in shown] == ["stalled", "warned", "running", "new", "old", "warned long ago"]
    assert [each.needs_person for each in shown] == [True, True, False, False, False, False]
    assert texts(shown[1]) == ["The disk of this folder has 1 GiB left"]


def test_one_row_takes_each_fact_from_the_newest_task_that_knows_it():
    best = Best(name="checkpoint-1", step=1, metric="loss", value=0.5)
    shown = row(
        look("/a", HOUR, facts={"latest": save(1, DAY), "best": best, "has_archive": True}),
        look("/a", 120, "uploads", {"latest": save(2, HOUR), "archived": save(2, HOUR)}, dag="life", task="upload"),
        look("/a", 60, "evals", {"latest": save(3, 90)}, dag="life", task="evaluate"),
        training("/a", 30),
    )
    assert (shown.latest.step, shown.archived.step, shown.best, shown.training.state) == (3, 2, best, "running")
    assert (shown.link.dag_id, shown.link.tab, shown.collected) == ("gc", "checkpoints", NOW - HOUR)
    assert (shown.seen, shown.looked) == (NOW - 30, NOW - 60)
    assert len(rows(look("/a", 60), look("/a", 60, conn_id="another"))) == 2


def test_a_clusters_clock_that_is_wrong_does_not_change_an_age():
    summary = FolderSummary(kind="collection", path="/a", at=NOW + DAY, latest=save(1, -DAY + HOUR))
    assert row(found(summary, 60)).latest.saved == NOW - HOUR - 60


class TestFreshness:
    seen = look("/a/x", 3 * DAY, run="a", match="x")
    idle = (ListedFolder(match="x", path="/a/x"),)

    def test_an_idle_folder_is_unchanged_as_of_the_last_selection(self):
        shown = row(self.seen, selection(120, {"a": self.idle}))
        assert (shown.name, shown.seen, shown.unchanged) == ("a/x", NOW - 3 * DAY, NOW - 120)

    def test_a_folder_whose_tasks_have_yet_to_run_is_not(self):
        assert row(self.seen, selection(5, {"a": [ListedFolder(match="x", path="/a/x", idle=False)]})).unchanged is None

    def test_one_dag_does_not_vouch_for_what_another_saw(self):
        assert row(self.seen, selection(120, {"a": self.idle}, dag="life")).unchanged is None

    def test_a_dag_run_for_other_training_runs_leaves_it_as_it_was(self):
        shown = row(self.seen, selection(120, {"a": self.idle}), selection(5, {}, configured=["a", "b"]))
        assert (shown.unchanged, shown.is_gone) == (NOW - 120, False)

    def test_an_idle_folder_whose_xcoms_were_removed_is_still_there(self):
        assert row(selection(120, {"a": self.idle})).link.task_id == "select"

    def test_a_training_run_that_has_left_the_config_has_no_row(self):
        assert rows(self.seen, selection(120, {"a": self.idle}), selection(5, {}, configured=["b"])) == []

    def test_a_folder_that_its_glob_no_longer_finds_says_so_for_a_week(self):
        others = selection(5, {"a": [ListedFolder(match="y", path="/a/y")]})
        assert {each.name: each.is_gone for each in rows(self.seen, others)} == {"a/x": True, "a/y": False}
        assert row(look("/a/x", 8 * DAY, run="a", match="x"), others).name == "a/y"

    def test_a_dag_that_has_since_been_paused_keeps_neither_a_folder_nor_an_error(self):
        others = selection(5, {"a": [ListedFolder(match="y", path="/a/y")]})
        for listed in (self.idle, [ListedFolder(idle=False, error="the login failed")]):
            shown = rows(self.seen, selection(DAY, {"a": listed}, dag="life"), others)
            assert {each.name: (each.is_gone, each.problems) for each in shown} == {
                "a/x": (True, []),
                "a/y": (False, []),
            }

    @pytest.mark.parametrize(
        ("listed", "text"),
        [([ListedFolder(idle=False, error="the login failed")], "the login failed"), ([], "No folder matches /a/*")],
    )
    def test_a_training_run_that_cannot_be_looked_up_shows_why(self, listed, text):
        shown = row(self.seen, selection(5, {"a": listed}))
        assert (shown.name, texts(shown), shown.needs_person, shown.unchanged) == ("a/x", [text], True, None)
        never_seen = row(selection(5, {"a": listed}))
        assert (never_seen.name, texts(never_seen), never_seen.seen) == ("a", [text], None)


class TestFailures:
    def test_a_task_that_fails_before_any_report_has_a_row(self):
        shown = row(failure("runs/a", 60))
        assert (texts(shown), shown.link.tab, shown.needs_person) == (
            ["The task collect failed: no such file"],
            None,
            True,
        )

    def test_it_joins_the_folder_that_its_path_led_to_and_ends_with_the_next_success(self):
        assert row(look("/home/a", HOUR, asked="a"), failure("a", 60)).needs_person
        assert not row(look("/home/a", 30, asked="a"), failure("a", 60)).problems

    def test_it_ends_when_the_folder_is_idle_or_a_person_marks_it_or_after_a_week(self):
        idle = selection(5, {"a": [ListedFolder(path="/a")]})
        assert not row(failure("/a", 60, task="upload", run="a"), idle).problems
        assert rows(failure("/a", 60, state="success"), failure("/b", 8 * DAY)) == []

    def test_a_failed_eval_is_told_once_and_leads_to_the_report_that_has_it(self):
        facts = {"failed_evals": 2, "failed_eval": FailedEval(name="qa", checkpoint="checkpoint-3")}
        who = {"dag": "life", "task": "evaluate", "state": "failed"}
        evals = look("/a", 60, "evals", facts, **who), failure("/a", 60, **who)
        (problem,) = row(*evals, look("/a", HOUR)).problems
        assert (problem.text, problem.link.task_id) == ("Eval qa of checkpoint-3 failed, and 1 more", "evaluate")
        assert row(*evals, look("/a", 30, facts=facts)).problems[0].link.tab == "checkpoints"


class TestTraining:
    @pytest.mark.parametrize(
        ("job", "task", "state", "needs_person"),
        [
            ("running", "deferred", "running", False),
            ("queued", "running", "queued", False),
            ("stalled", "deferred", "stalled", True),
            ("running", "failed", "failed", True),
            ("running", "skipped", "failed", True),
            ("running", "success", "stopped", False),
            ("running", None, "waiting", False),
            ("stalled", "up_for_retry", "waiting", False),
            ("complete", "success", "complete", False),
        ],
    )
    def test_a_job_runs_only_while_its_task_follows_it(self, job, task, state, needs_person):
        shown = row(training("/a", 60, job, task))
        assert (shown.training.state, shown.needs_person) == (state, needs_person)

    def test_a_task_without_news_needs_a_person_unless_it_polls_that_seldom(self):
        assert "no news for 2 h" in texts(row(training("/a", 2 * HOUR)))[0]
        assert not row(training("/a", 2 * HOUR, poll_interval=HOUR)).problems

    def test_a_failed_task_does_not_hide_the_one_that_goes_on(self):
        who = {"dag": "other", "task": "train", "state": "failed"}
        shown = row(training("/a", 90), training("/a", 30, **who), failure("/a", 30, **who))
        assert (shown.training.state, shown.problems) == ("running", [])

    @pytest.mark.parametrize(
        ("saved", "seen", "state"), [(HOUR, 60, "saving"), (5 * HOUR, 60, "quiet"), (DAY + HOUR, DAY, None)]
    )
    def test_without_a_task_the_saves_tell(self, saved, seen, state):
        facts = {"latest": save(9, saved), "save_interval": HOUR}
        shown = row(look("/a", seen, facts=facts), training("/a", 2 * DAY, state="failed"))
        assert (shown.training and shown.training.state, shown.problems) == (state, [])

    def test_a_folder_that_has_vanished_is_not_saving(self):
        seen = look("/a", 60, facts={"latest": save(9, 90)}, run="a")
        missing = selection(5, {"a": [ListedFolder(idle=False, error="it does not exist")]})
        assert (row(seen).training.state, row(seen, missing).training) == ("saving", None)

    def test_a_long_gap_between_kept_checkpoints_is_no_sign_that_training_goes_on(self):
        assert row(look("/a", 60, facts={"latest": save(9, DAY), "save_interval": 5 * DAY})).training is None


class TestDisk:
    def hourly(self, *gibs):
        return [(NOW - HOUR * age, free * GIB) for age, free in enumerate(reversed(gibs))]

    def test_too_few_samples_say_nothing(self):
        assert trend(self.hourly(9, 8)) is None
        assert trend([(NOW - 60 * age, age * GIB) for age in range(10)]) is None

    def test_a_steady_fall_tells_when_it_is_full(self):
        assert trend(self.hourly(13, 12, 11, 10)) == Trend(bytes_per_day=24 * GIB, full_at=NOW + 10 * HOUR)

    @pytest.mark.parametrize(("gibs", "rate"), [((5, 5, 5), 0), ((9, 5, 1, 9, 5, 1, 9, 5), 0), ((1, 2, 3), -24 * GIB)])
    def test_a_disk_that_does_not_fill_is_never_full(self, gibs, rate):
        assert trend(self.hourly(*gibs)) == Trend(bytes_per_day=rate)

    def test_one_that_is_soon_full_needs_a_person_where_training_runs(self):
        samples = {summary_keys.disk_suffix("hpc", "/a"): self.hourly(13, 12, 11, 10)}
        seen = look("/a", 60, facts={"free_bytes": 10 * GIB, "total_bytes": 99 * GIB})
        assert not row(seen, samples=samples).problems
        assert texts(row(seen, training("/a", 5), samples=samples)) == [
            "At this rate, the disk will be full in about 10 h"
        ]


class TestCampaigns:
    def campaign(self, age, state, path="/out/{tile}", **counts):
        summary = CampaignSummary(path=path, at=0, **{"total": 8, "done": 5, "running": 3, "eta_seconds": 60} | counts)
        return found(summary, age, "tiled_array", "tiles", state, asked="{tile}")

    def test_what_has_failed_comes_before_what_runs(self):
        shown = campaigns.rows(
            [
                self.campaign(10, "success", "/done", done=8, final=True),
                self.campaign(20, "deferred", "/running"),
                self.campaign(30, "failed", "/failed", failed=3, cause="ran out of memory", final=True),
            ],
            NOW,
        )
        assert [each.state for each in shown] == ["failed", "running", "done"]
        assert texts(shown[0]) == ["3 tiles failed. The most common cause: ran out of memory"]

    @pytest.mark.parametrize(("task", "state"), [("failed", "stopped"), (None, "waiting")])
    def test_nothing_runs_once_its_task_was_marked_failed_or_cleared(self, task, state):
        (shown,) = campaigns.rows([self.campaign(10, task)], NOW)
        assert (shown.state, shown.progress.running, shown.progress.eta_seconds) == (state, 0, None)
        assert shown.needs_person == (task == "failed")

    @pytest.mark.parametrize(("queued", "state"), [(3, "queued"), (0, "no jobs")])
    def test_it_is_queued_only_if_a_job_is(self, queued, state):
        assert campaigns.rows([self.campaign(10, "deferred", running=0, queued=queued)], NOW)[0].state == state

    def test_a_backfill_replaces_a_run_that_has_ended_and_not_one_that_is_live(self):
        backfill = self.campaign(10, "success", total=3, done=3, final=True)
        for state, expected in (("failed", ["done"]), ("deferred", ["running", "done"])):
            assert [each.state for each in campaigns.rows([self.campaign(90, state), backfill], NOW)] == expected

    def test_a_backfill_that_leaves_tiles_missing_is_not_done(self):
        backfill = self.campaign(10, "success", total=1, done=1, missing_elsewhere=2, final=True)
        assert [each.state for each in campaigns.rows([self.campaign(90, "failed"), backfill], NOW)] == ["incomplete"]

    def test_tiles_are_not_missing_once_another_task_has_made_them(self):
        first = self.campaign(90, "success", done=8, missing_elsewhere=8, final=True)
        second = replace(
            self.campaign(10, "success", done=8, final=True), task=first.task.model_copy(update={"map_index": 1})
        )
        shown = campaigns.rows([first, second], NOW)
        assert [(each.state, each.progress.missing_elsewhere) for each in shown] == [("done", 0)] * 2

    def test_a_mistyped_form_shows_until_the_next_try(self):
        mistake = failure("{tile}", 60, dag="tiled_array", task="tiles")
        (shown,) = campaigns.rows([mistake], NOW)
        assert (shown.progress, texts(shown), shown.link.tab) == (
            None,
            ["The task tiles failed: no such file"],
            "tiles",
        )
        assert [each.state for each in campaigns.rows([mistake, self.campaign(5, "deferred")], NOW)] == ["running"]
