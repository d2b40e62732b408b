"""The text of the sandbox's Slurm configuration files."""

import getpass
from collections.abc import Mapping, Sequence
from pathlib import Path

from ckpt_provider._sandbox.daemons import LOOPBACK, free_port

SLOTS = 48
GPUS = 4
GRACE_SECONDS = 60


def _render(settings: Mapping[str, object]) -> str:
    return "".join(f"{key}={value}\n" for key, value in settings.items())


def slurmdbd_conf(folder: Path, munge: Path, port: int, database_port: int, password: str) -> str:
    return _render(
        {
            "AuthInfo": f"socket={munge}",
            "CommunicationParameters": "NoInAddrAny",
            "DbdHost": "localhost",
            "DbdAddr": LOOPBACK,
            "DbdPort": port,
            "PidFile": folder / "slurmdbd.pid",
            "SlurmUser": getpass.getuser(),
            "StorageType": "accounting_storage/mysql",
            "StorageHost": LOOPBACK,
            "StoragePort": database_port,
            "StorageUser": "slurm",
            "StoragePass": password,
        }
    )


def slurm_conf(
    name: str, folder: Path, munge: Path, dbd_port: int | None, extra: Mapping[str, object], nodes: Sequence[str]
) -> str:
    each = "-%n" if len(nodes) > 1 else ""
    accounting = {
        "AccountingStorageType": "accounting_storage/slurmdbd",
        "AccountingStorageHost": LOOPBACK,
        "AccountingStoragePort": dbd_port,
        "AccountingStoragePass": munge,
        "AccountingStorageEnforce": "limits",
    }
    settings = {
        "ClusterName": name,
        "SlurmctldHost": f"localhost({LOOPBACK})",
        "SlurmctldPort": free_port(),
        "SlurmUser": getpass.getuser(),
        "SlurmdUser": getpass.getuser(),
        "AuthInfo": f"socket={munge}",
        "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
        "StateSaveLocation": folder / "state",
        "SlurmdSpoolDir": folder / f"spool{each}",
        "SlurmctldPidFile": folder / "slurmctld.pid",
        "SlurmdPidFile": folder / f"slurmd{each}.pid",
        "ProctrackType": "proctrack/linuxproc",
        "TaskPlugin": "task/none",
        "MpiDefault": "none",
        "JobAcctGatherType": "jobacct_gather/linux",
        "JobAcctGatherParams": "OverMemoryKill",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_Core_Memory",
        "DefMemPerCPU": 500,
        "GresTypes": "gpu",
        "SlurmdParameters": "config_overrides",  # lets the node claim more than the machine has
        "SchedulerParameters": "batch_sched_delay=0,sched_min_interval=0,sched_interval=1",
        "PreemptType": "preempt/partition_prio",
        "PreemptMode": "CANCEL",
        "MessageTimeout": 10,
        "ReturnToService": 2,
        "KillWait": 2,
        "MailProg": "/bin/true",
        **(accounting if dbd_port else {}),
        **extra,
    }
    hardware = f"CPUs={SLOTS} RealMemory={SLOTS * 1000} Gres=gpu:toy:{GPUS}"
    partitions = ["main Default=YES MaxTime=1-0 PriorityTier=1", "urgent MaxTime=10 PriorityTier=2"]
    partitions += [f"grace PriorityTier=1 GraceTime={GRACE_SECONDS}"] if len(nodes) > 1 else []
    lines = [f"NodeName={n} NodeHostname=localhost NodeAddr={LOOPBACK} Port={free_port()} {hardware}" for n in nodes]
    lines += [f"PartitionName={partition} Nodes={','.join(nodes)}" for partition in partitions]
    return _render(settings) + "".join(f"{line}\n" for line in lines)


def gres_conf(folder: Path) -> str:
    """Slurm hands out a GPU only if it has a file. Nothing opens these."""
    return f"Name=gpu Type=toy File={folder}/gpu[0-{GPUS - 1}]\n"


def cgroup_conf(version: tuple[int, ...]) -> str:
    """Keep slurmd away from cgroups, which only root may manage and the plugins above do not use."""
    return f"CgroupPlugin={'disabled' if version >= (24, 5) else 'cgroup/v1'}\n"
