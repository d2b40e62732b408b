"""The real SDK, unmodified, works against the stand-in."""

import os
import sys

from ckpt_provider._sandbox.daemons import run

PROGRAM = """
from mcli import RunConfig, create_run, follow_run_logs, get_run_logs, get_runs, stop_run, wait_for_run_status

command = "echo $A; sleep 0.3; echo é"
good = create_run(RunConfig(name="good", image="python", command=command, env_variables={"A": "1"}))
print(wait_for_run_status(good, "completed").status, repr("".join(follow_run_logs(good))))
print(repr("".join(get_run_logs(good, tail=1))))
slow = create_run(RunConfig(name="slow", image="python", command="sleep 600", metadata={"k": "v"}))
print(stop_run(slow).status, [(each.name, each.metadata) for each in get_runs(include_details=True)])
"""


def test_the_sdk_creates_watches_reads_lists_and_stops(platform):
    env = os.environ | {"MOSAICML_API_ENDPOINT": platform.url, "MOSAICML_API_KEY": platform.KEYS[0]}
    assert run([sys.executable, "-c", PROGRAM], env).splitlines() == [
        r"COMPLETED '1\né\n'",
        r"'é\n'",
        "STOPPED [('slow-Xy1', {'k': 'v'}), ('good-Xy0', {})]",
    ]
