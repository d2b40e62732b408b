"""
Run ``SCRIPT`` for tiles 1 to ``TILES`` under HyperQueue with ``SLOTS``, and print the seconds that it took.

Its server listens on every interface, so start this in a network namespace of its own.
"""

import sys
import tempfile
import time

from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig

script, tiles, slots = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
with tempfile.TemporaryDirectory() as folder, LocalCluster(server_dir=folder) as cluster:
    cluster.start_worker(WorkerConfig(cores=slots))
    client, began, job = cluster.client(), time.monotonic(), Job()
    for tile in range(1, tiles + 1):
        job.program(["bash", script], env={"TILE": str(tile)}, stdout=f"logs/{tile}", stderr=None)
    client.wait_for_jobs([client.submit(job)])
    print(time.monotonic() - began)
