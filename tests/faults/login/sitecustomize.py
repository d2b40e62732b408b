"""
Python imports this into the agent on the login node, where it gives a test two levers.

It holds a deletion before the file ``$FAULT_HOLD`` moves, for as long as ``hold`` exists. And once ``cut.<pid>``
exists, it passes on half of the next reply and kills the sshd that carries it.
"""

import os
import signal
import sys
import threading
import time

LEVERS = os.environ["FAULT_LEVERS"]
del os.environ["PYTHONPATH"]  # the agent's own children are left alone


def note(name):
    with open(f"{LEVERS}/{name}", "a") as file:
        file.write(f"{os.getpid()}\n")


def hold(event, arguments):
    if event == "os.rename" and str(arguments[0]).endswith(f"/run/{os.environ['FAULT_HOLD']}"):
        note("held")
        while os.path.exists(f"{LEVERS}/hold"):
            time.sleep(0.1)


def own_sshd():
    pid = os.getppid()
    while pid > 1:
        with open(f"/proc/{pid}/stat") as file:
            name, _, rest = file.read().partition("(")[2].rpartition(")")
        if name.startswith("sshd"):
            return pid
        pid = int(rest.split()[1])
    raise LookupError("this agent was not started by sshd")


def relay(source, sink):
    while reply := os.read(source, 1 << 20):
        cut = os.path.exists(f"{LEVERS}/cut.{os.getpid()}")
        try:
            sink.write(reply[: len(reply) // 2] if cut else reply)
            sink.flush()
        except OSError:
            os.close(source)
            return
        if cut:
            time.sleep(0.2)  # for sshd to send the half
            note("cuts")
            os.kill(own_sshd(), signal.SIGKILL)
            os.close(source)
            return


source, replies = os.pipe()
threading.Thread(target=relay, args=(source, os.fdopen(os.dup(1), "wb")), daemon=True).start()
os.dup2(replies, 1)
sys.addaudithook(hold)
