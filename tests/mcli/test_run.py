import contextlib
import json
import logging
from concurrent.futures import ThreadPoolExecutor

import pytest
from airflow.providers_manager import ProvidersManager
from airflow.sdk import Connection
from anyio.from_thread import start_blocking_portal

from ckpt_provider._engine.mcli.model import RunRequest
from ckpt_provider._engine.mcli.run import PlatformRun
from ckpt_provider._engine.operation import TaskAttempt
from ckpt_provider._runtime import mcli_connection
from ckpt_provider._sandbox.daemons import free_port, wait_until
from ckpt_provider.errors import GaveUpError, InputError, JobFailedError, OutageError
from ckpt_provider.hooks.mcli import McliHook
from tests.support.driver import Run, complete
from tests.support.site import GATE


class Tickets:
    ticket, installation = None, "production"

    async def load(self):
        return self.ticket

    async def save(self, ticket):
        self.ticket = ticket.model_copy() if ticket else None


@pytest.fixture
def connect(platform, monkeypatch):
    def define(conn_id="mcli_default", fields=None, **arguments):
        monkeypatch.setenv(
            f"AIRFLOW_CONN_{conn_id.upper()}", json.dumps(platform.connection(**arguments) | (fields or {}))
        )

    return define


@pytest.fixture
def start(platform):
    tickets = {}
    with contextlib.ExitStack() as stack:
        portal = stack.enter_context(start_blocking_portal())

        def begin(task="task", conn_id="mcli_default", try_number=1, clear_number=0, amnesia=False, **arguments):
            api = stack.enter_context(portal.wrap_async_context_manager(mcli_connection.platform(conn_id)))
            usual = {} if "config_file" in arguments else {"name": "probe", "image": "python", "command": "true"}
            caller = TaskAttempt(name=task, try_number=try_number, clear_number=clear_number)
            own = Tickets() if amnesia else tickets.setdefault(task, Tickets())
            return Run(portal, api, PlatformRun, RunRequest.read(**usual | arguments), own, caller=caller)

        yield begin


@pytest.fixture
def unanswered(start, platform, connect):
    """Starts a run whose ``createRun`` times out. Later requests get the usual time, which a busy machine may need."""

    def begin(**arguments):
        connect(request_timeout=1)
        platform.faults["createRun"] = ["hang"]
        run = start(**arguments)
        run.until(lambda: platform.count("createRun"), "createRun to be sent")
        connect()
        run.host = start().host
        return run

    return begin


def relayed(run):
    return [line.partition("] ")[2] for line in run.lines if line.startswith("[")]


def statuses(platform):
    return [run.status for run in platform.runs]


def open_gate(platform):
    for run in platform.runs:
        (run.folder / "open").touch()


class TestOutcome:
    def test_completed_is_success(self, start, platform):
        run = start(command='echo "$A"', env_variables={"A": 7}, compute={"cluster": "c", "gpus": "2"})
        assert run.finish() == platform.runs[0].name
        assert relayed(run) == ["7"]
        assert platform.runs[0].given["compute"] == {"cluster": "c", "gpus": 2}

    def test_failed_is_not_though_the_sdks_wait_returns_it(self, start):
        with pytest.raises(JobFailedError, match=r"(?s)ended FAILED: the command failed\n81\n.*100$"):
            start(command="seq 100; exit 1").finish()

    def test_stopped_is_not_either(self, start, platform):
        run = start(command="sleep 600")
        run.step()
        platform.runs[0].stop("an administrator")
        with pytest.raises(JobFailedError, match="ended STOPPED: an administrator"):
            run.finish()

    def test_a_run_that_the_platform_has_forgotten_is_no_success(self, start, platform):
        run = start(command="sleep 600", create_timeout=0.5)
        run.step()
        platform.runs.pop().kill()
        with pytest.raises(GaveUpError, match="outcome is unknown"):
            run.finish()

    def test_an_outage_changes_nothing(self, start, platform):
        run = start(command=GATE)
        run.step()
        platform.faults["getRunsPaginated"] = [502, 503, 429, 200]
        run.until(lambda: not platform.faults["getRunsPaginated"])
        open_gate(platform)
        run.finish()
        assert statuses(platform) == ["COMPLETED"]


class TestTimeOuts:
    def test_a_silent_run_is_stopped_and_has_a_backstop(self, start, platform):
        run = start(command="printf test_that_hangs; sleep 600", run_timeout=1, queue_timeout=1)
        with pytest.raises(JobFailedError, match=r"did not end within run_timeout \(1 s\), and was stopped"):
            run.finish()
        assert statuses(platform) == ["STOPPED"]
        assert relayed(run) == ["test_that_hangs"]
        assert platform.runs[0].given["scheduling"] == {"maxDuration": 601 / 3600}

    def test_the_first_look_after_the_limit_stops_it(self, start, platform):
        run = start(command="sleep 600", run_timeout=100)
        run.stays_unfinished(2)
        platform.runs[0].starts[0] -= 100
        with pytest.raises(JobFailedError, match="run_timeout"):
            run.poll()

    def test_time_in_the_queue_counts_only_against_its_own_limit(self, start, platform):
        platform.hold = True
        start("patient", run_timeout=0.01).stays_unfinished()
        with pytest.raises(JobFailedError, match="did not start within queue_timeout"):
            start(queue_timeout=0.5).finish()
        assert statuses(platform) == ["QUEUED", "STOPPED"]

    def test_a_request_that_hangs_is_given_up(self, start, platform, connect):
        connect(request_timeout=1)
        platform.faults["getRunsPaginated"] = ["hang"]
        run = start()
        run.finish()
        assert "no answer from" in run.log


class TestOneRunOnly:
    def test_a_502_after_the_run_was_created_gives_one_run(self, start, platform):
        platform.faults["createRun"] = ["502 after"]
        assert start().finish() == platform.runs[0].name
        assert platform.count("createRun") == 1

    def test_a_create_that_lands_late_is_found_behind_other_pages(self, start, platform, unanswered):
        platform.page_size = 2
        run = unanswered()
        run.stays_unfinished()
        platform.release.set()
        wait_until(lambda: platform.runs, "the late run")
        for other in range(5):
            start(f"other{other}").step()
        assert run.finish() == platform.runs[0].name
        assert platform.count("createRun") == 6

    def test_an_unanswered_create_fails_at_its_deadline_and_a_late_twin_is_stopped(self, start, platform, unanswered):
        with pytest.raises(GaveUpError, match="It was not sent again"):
            unanswered(command=GATE, create_timeout=2).finish()
        assert platform.count("createRun") == 1
        cleared = start(command=GATE, create_timeout=2, try_number=2, clear_number=1)
        cleared.until(lambda: platform.runs)
        platform.release.set()
        cleared.until_logged("Stopped the duplicate")
        open_gate(platform)
        cleared.finish()
        assert statuses(platform) == ["COMPLETED", "STOPPED"]

    def test_a_retry_goes_on_searching_and_sends_nothing(self, start, platform):
        platform.faults["createRun"] = [502]
        start().step()
        start(try_number=2).stays_unfinished()
        assert platform.count("createRun") == 1

    def test_a_create_that_was_surely_refused_is_sent_again(self, start, platform):
        platform.faults["createRun"] = [429]
        start().finish()
        assert (platform.count("createRun"), len(platform.runs)) == (2, 1)

    @pytest.mark.parametrize("amnesia", [False, True])
    def test_a_retry_reattaches_even_if_airflow_has_forgotten(self, start, platform, amnesia):
        start(command=GATE).step()
        again = start(command=GATE, try_number=2, amnesia=amnesia)
        again.until_logged("Reattached")
        open_gate(platform)
        again.finish()
        assert statuses(platform) == ["COMPLETED"]

    def test_a_retry_keeps_a_success_and_a_clear_runs_it_again(self, start):
        first = start().finish()
        assert start(try_number=2).finish() == first
        assert start(try_number=3, clear_number=1).finish() != first

    def test_cancelling_stops_only_the_tasks_own_run(self, start, platform):
        start("other", command="sleep 600").step()
        start("never began").cancel()
        run = start(command="sleep 600")
        with pytest.raises(ValueError, match="empty filter"):
            complete(run.portal, run.host.stop("", "no name"))
        platform.faults["createRun"] = ["502 after"]
        run.step()
        run.cancel()
        assert statuses(platform) == ["RUNNING", "STOPPED"]


class TestOddAnswers:
    def test_another_airflows_run_of_the_same_task_is_left_alone(self, start, platform, monkeypatch):
        start(command="sleep 600").step()
        monkeypatch.setattr(Tickets, "installation", "staging")
        start(command="sleep 600", amnesia=True).stays_unfinished()
        assert statuses(platform) == ["RUNNING", "RUNNING"]

    def test_a_cancel_does_not_rest_while_the_run_may_still_appear(self, platform, unanswered):
        run = unanswered(command="sleep 600")
        with pytest.raises(OutageError, match="has not appeared yet"):
            run.cancel()
        platform.release.set()
        wait_until(lambda: platform.runs, "the late run")
        run.cancel()
        assert statuses(platform) == ["STOPPED"]

    def test_a_retry_never_sends_an_unanswered_create_again(self, start, platform):
        platform.faults["createRun"] = [502]
        start().step()
        with pytest.raises(GaveUpError, match="It was not sent again"):
            start(try_number=2, create_timeout=0.001).finish()
        assert platform.count("createRun") == 1

    def test_one_empty_answer_does_not_end_an_old_run(self, start, platform):
        run = start(command="sleep 600")
        run.step()
        run.memory.ticket.sent -= 3600
        hidden = platform.runs.pop()
        assert run.step() is None
        platform.runs.append(hidden)
        run.stays_unfinished(2)

    @pytest.mark.parametrize("oddity", [{"status": "HIBERNATING"}, {"resumptions": []}])
    def test_a_run_in_a_strange_state_is_still_stopped(self, start, platform, oddity):
        run = start(command="sleep 600")
        run.step()
        usual = platform.runs[0].answer
        platform.runs[0].answer = lambda: usual() | oddity
        run.cancel()
        assert statuses(platform) == ["STOPPED"]

    def test_a_platform_that_never_answers_runs_into_queue_timeout(self, start, connect):
        connect(fields={"host": f"http://127.0.0.1:{free_port()}"})
        with pytest.raises(JobFailedError, match="no run could be created within queue_timeout"):
            start(queue_timeout=0.5).finish()

    def test_a_renewed_key_takes_effect(self, start, platform, connect):
        run = start(command=GATE)
        run.step()
        platform.KEYS = ("renewed",)
        platform.runs[0].key = "renewed"
        run.until_logged("refused the API key")
        connect(key="renewed")
        open_gate(platform)
        assert run.finish()


class TestTheLog:
    def test_whole_lines_none_lost_or_repeated_over_dropped_connections(self, start, platform):
        platform.chunk_size, platform.drop_every = 7, 3
        run = start(command="for i in $(seq 30); do echo \"línea €$i\"; done; printf 'no end'")
        run.finish()
        assert relayed(run) == [*(f"línea €{n}" for n in range(1, 31)), "no end"]

    def test_a_resumed_run_has_a_second_log(self, start, platform):
        run = start(command=f"printf 'hello\nhalf'; {GATE}")
        run.until_logged("hello")
        platform.runs[0].start()
        open_gate(platform)
        run.finish()
        assert relayed(run) == ["hello", "half"] * 2

    def test_a_refused_websocket_is_named_and_hides_no_verdict(self, start, platform):
        platform.refuse_sockets = True
        run = start()
        assert run.finish()
        assert "the log cannot be read" in run.log
        assert "4403" in run.log


class TestKeys:
    def test_concurrent_runs_each_use_their_own_key(self, start, platform, connect):
        connect("second", key=platform.KEYS[1])
        runs = [
            start(f"t{n}", ["mcli_default", "second"][n % 2], name=f"n{n % 2}", command=f"echo {n}") for n in range(8)
        ]
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(Run.finish, runs))
        assert [relayed(run) for run in runs] == [[str(n)] for n in range(8)]
        assert {(run.given["runName"], run.key) for run in platform.runs} == {
            ("n0", platform.KEYS[0]),
            ("n1", platform.KEYS[1]),
        }

    def test_an_empty_key_does_not_fall_back_to_the_environments(self, start, platform, connect, monkeypatch):
        monkeypatch.setenv("MOSAICML_API_KEY", platform.KEYS[0])
        connect(key="")
        with pytest.raises(InputError, match="needs an API key"):
            start().step()
        assert not platform.requests

    def test_a_refused_key_gives_the_cause_but_not_the_key(self, start, connect):
        connect(key="a-wrong-key")
        with pytest.raises(InputError, match=r"refused the API key of connection 'mcli_default': unknown key \*\*\*$"):
            start().step()

    def test_no_secret_reaches_a_debug_log(self, start, platform, caplog):
        caplog.set_level(logging.INFO, "uvicorn")  # the stand-in's own side
        caplog.set_level(logging.DEBUG)
        run = start(command="echo hi", env_variables={"TOKEN": "hush-hush"})
        run.finish()
        seen = caplog.text + run.log + run.memory.model_dump_json()
        assert "httpcore" in seen
        assert platform.KEYS[0] not in seen
        assert "hush-hush" not in seen

    def test_the_connection_type_has_a_form_and_a_test(self, platform, connect):
        manager = ProvidersManager()
        assert isinstance(Connection(conn_id="c", conn_type="mcli").get_hook(), McliHook)
        assert manager.field_behaviours["mcli"]["relabeling"]["password"] == "API key"
        assert McliHook().test_connection() == (True, "Connected; 0 runs from Airflow are active")
        for arguments, cause in (
            ({"key": "wrong"}, "refused the API key"),
            ({"fields": {"host": f"http://127.0.0.1:{free_port()}"}}, "no answer from"),
            ({"fields": {"host": "127.0.0.1"}}, "is not a URL"),
        ):
            connect(**arguments)
            works, message = McliHook().test_connection()
            assert not works
            assert cause in message


class TestConfig:
    FILE = """\
name: from-file
image: python:3.11
gpu_num: 8
compute: {cluster: c1}
scheduling: {preemptible: yes, max_duration: 2}
env_variables: [{key: SEED, value: 3.10}]
integrations:
  - {integration_type: git_repo, git_repo: a/b}
parameters: {lr: 1e-4, commit: 12345e6, day: 2026-01-02}
metadata:
command: |
  echo one
  echo $SEED
"""

    @pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
    def test_a_file_is_merged_under_the_fields(self, start, platform, tmp_path, encoding, newline):
        (tmp_path / "run.yaml").write_text(self.FILE, encoding, newline=newline)
        run = start(config_file=tmp_path / "run.yaml", compute={"cluster": "c2"}, run_timeout=60)
        run.finish()
        given = platform.runs[0].given
        assert relayed(run) == ["one", "3.10"]
        assert (given["runName"], given["compute"]) == ("from-file", {"gpus": 8, "cluster": "c2"})
        assert given["scheduling"] == {"preemptible": True, "maxDuration": 2}
        assert given["parameters"] == {"lr": 0.0001, "commit": "12345e6", "day": "2026-01-02"}
        assert given["integrations"] == [{"type": "git_repo", "params": {"gitRepo": "a/b"}}]

    @pytest.mark.parametrize(
        ("text", "cause"),
        [
            ("comand: x", "unknown key 'comand', line 1; did you mean command"),
            ("name: a\nname: b", "name is given twice, on line 1 and on line 2"),
            ("- a", "must hold lines of the form"),
            ("a: [", "as YAML"),
            ("compute: 8", "compute in .*: Input should be a valid dictionary"),
            ("name: a\nimage: b", "has no command"),
        ],
    )
    def test_a_bad_file_names_its_fault(self, start, tmp_path, text, cause):
        (tmp_path / "run.yaml").write_text(text)
        with pytest.raises(InputError, match=cause):
            start(config_file=tmp_path / "run.yaml").step()

    @pytest.mark.parametrize(
        ("arguments", "cause"),
        [
            ({"config_file": "/no/run.yaml"}, "cannot read /no/run.yaml"),
            ({"compute": {"gpu": 8}}, "did you mean gpus"),
            ({"compute": {"gpus": "many"}}, "compute.gpus: Input should be a valid integer"),
            ({"name": "Has Spaces"}, "at most 56 of"),
            ({"name": "x" * 57}, "at most 56 of"),
            ({"image": "NOT VALID"}, "is not valid"),
            ({"integrations": [{"api_key": "s3cret"}]}, "needs an integration_type$"),
            ({"integrations": {"api_key": "s3cret"}}, "should be a valid list$"),
            ({"compute": {"cluster": "nowhere"}}, "refused the request: no such cluster"),
        ],
    )
    def test_bad_fields_create_nothing(self, start, platform, arguments, cause):
        with pytest.raises(InputError, match=cause):
            start(**arguments).step()
        assert not platform.runs
