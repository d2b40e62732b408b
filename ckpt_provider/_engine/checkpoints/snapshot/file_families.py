"""Families of a save's files, such as all the shards of its model, and the role that each name suggests. No I/O."""

import functools
import re
from enum import Enum
from typing import NamedTuple

from ckpt_provider._engine.agent import file_formats


class Family(NamedTuple):
    """Files whose names differ only in their numbers. One that is empty or has a fault is not counted."""

    example: str
    files: int
    size: int
    smallest: int
    whole: int
    """How many are of a known format, and end as it should."""
    padded: int
    """How many end in NULs."""
    of_the_save: bool
    """It was written with the save, and not added later."""
    stated: bool
    """An index, or their own names, say how many there must be."""

    def joined(self, other: "Family") -> "Family":
        return other._replace(
            files=self.files + other.files,
            size=self.size + other.size,
            smallest=min(self.smallest, other.smallest),
            whole=self.whole + other.whole,
            padded=self.padded + other.padded,
        )


Families = dict[str, Family]
"""The key is the files' name without its numbers. It is empty for a checkpoint that is a file and not a folder."""


class Role(Enum):
    WEIGHTS = "weights"
    """This is also the role of any name that we do not know."""
    OPTIMIZER = "optimizer"
    STATE = "state"
    """The rest of what resuming needs: the scheduler, random numbers, the place in the data."""
    DESCRIPTION = "description"
    INCIDENTAL = "incidental"
    """Logs and results, which come and go."""


_INCIDENTAL = re.compile(
    r"(^|[/_.-])(evals?|results?|metrics|preds?|predictions|samples|logs?|tmp|lock|tfevents)([/_.-]|$)|\.out$|(^|/)\.nfs"
)
_DESCRIPTION = re.compile(
    r"\.(json|jsonl|ya?ml|txt|md|py|csv|jinja|ocdbt)$|tokenizer|spiece|sentencepiece"
    r"|(^|/)(latest|_sharding|[A-Z_]+|_*\.metadata|metadata\.pkl)$|(^|/)array_metadatas/"
)
_BY_WORD = (
    (Role.WEIGHTS, re.compile(r"model|weights|adapter|params")),
    (Role.OPTIMIZER, re.compile(r"optim|opt_state")),
    (
        Role.STATE,
        re.compile(
            r"rng|random_state|sched|scaler|sampler|loader|_args|extra_state|^train$|^(data|train|meta|common)\.pt"
        ),
    ),
)


@functools.lru_cache(maxsize=4096)
def role(family: str) -> Role:
    if _INCIDENTAL.search(family) and not _BY_WORD[0][1].search(family.rpartition("/")[2]):
        return Role.INCIDENTAL
    if _DESCRIPTION.search(family):
        return Role.DESCRIPTION
    for part in reversed(family.split("/")):
        for found, words in _BY_WORD:
            if words.search(part):
                return found
    return Role.WEIGHTS


def holds_tensors(family: str) -> bool:
    """Its name leaves no doubt that it is a file of numbers."""
    return role(family) is not Role.INCIDENTAL and (not family or bool(file_formats.TENSORS(family)))


def having(families: Families, wanted: Role) -> list[str]:
    return [name for name, family in families.items() if family.files and role(name) is wanted]
