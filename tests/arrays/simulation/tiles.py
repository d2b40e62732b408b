"""The user's script, and the truth about each tile. It objects the moment that a tile starts when it must not."""

import asyncio
import os
from collections import Counter

from tests.arrays.simulation.clock import now

OUTPUT_WAIT = 60
FATES = ("FAILED", "FAILED", "TIMEOUT", "OUT_OF_MEMORY", "NO_OUTPUT")


class Tiles:
    def __init__(self, rng, folder, seen, spawn):
        self.rng, self.folder, self.seen, self.spawn = rng, folder, seen, spawn
        self.trouble = self.lateness = 0
        self.cap = 0
        self.running, self.made, self.may_redo = {}, set(), set()
        self.ever_made = set()
        self.starts, self.own_failures = Counter(), Counter()
        self.stolen_timeouts = Counter()
        """These may be free of charge, since the model's come before a tile has had its time."""

    def path(self, tile):
        return self.folder / f"tile{tile}"

    def write(self, tile, text):
        self.path(tile).write_text(text)
        os.utime(self.path(tile), (now(), now()))

    def leave_from_earlier(self, tile):
        self.write(tile, "whole")
        self.made.add(tile)
        self.ever_made.add(tile)

    def expect_rest(self):
        """No run is left that could want a tile."""
        assert not self.running, f"the jobs of tiles {list(self.running)} were left behind"
        self.cap = 0

    async def run(self, task, tile):
        assert self.cap, f"the job of tile {tile} was left behind, and starts"
        assert tile not in self.running, f"tile {tile} runs twice at once"
        assert tile not in self.made - self.may_redo, f"tile {tile} runs again after its success"
        assert len(self.running) < self.cap, f"over {self.cap} tiles run at once"
        if tile in self.made:
            self.seen["redo"] += 1
            self.made.remove(tile)
            self.may_redo.remove(tile)
        self.running[tile] = task
        self.starts[tile] += 1
        self.path(tile).unlink(missing_ok=True)
        await asyncio.sleep(self.rng.uniform(1, 60))
        fate = self.rng.choice(FATES) if self.rng.random() < self.trouble else "COMPLETED"
        self.seen[fate] += 1
        self.own_failures[tile] += fate != "COMPLETED"
        if fate not in ("TIMEOUT", "OUT_OF_MEMORY"):
            del self.running[tile]
        if fate == "COMPLETED":
            self.made.add(tile)
            self.ever_made.add(tile)
            if self.rng.random() < self.lateness:
                self.spawn(self._appear_late(tile))
            else:
                self.write(tile, "whole")
        return fate

    async def _appear_late(self, tile):
        self.seen["late output"] += 1
        starts = self.starts[tile]
        await asyncio.sleep(self.rng.uniform(0, OUTPUT_WAIT - 1))
        if self.starts[tile] == starts:
            self.write(tile, "whole")

    def kill(self, task, *, cleans_up):
        """Returns the tile that the task was at."""
        tile = next((tile for tile, each in self.running.items() if each is task), None)
        if tile:
            del self.running[tile]
            if not cleans_up:
                self.write(tile, "half")
        return tile
