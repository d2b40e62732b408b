"""Job ids as people and upstream tasks give them: ``12``, ``12_3``, ``12;cluster``, or a list of those."""

import re
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator

_REFERENCE = re.compile(r"([0-9]+)(?:_([0-9]+))?(?:;([\w.-]+))?")


class Reference(BaseModel):
    job_id: str
    task: int | None = None
    cluster: str | None = None

    @property
    def label(self) -> str:
        return self.job_id if self.task is None else f"{self.job_id}_{self.task}"


def _read(value: Any) -> list[Reference]:
    references = []
    # Going through text also takes a list that a template has rendered.
    for word in re.findall(r"[^\s,\[\]()'\"]+", str(list(value) if isinstance(value, set) else value)):
        if not (match := _REFERENCE.fullmatch(word)):
            raise ValueError(f"{word!r} is not a job id; write 4411, 4411_3 or 4411;cluster")
        references.append(Reference(job_id=str(int(match[1])), task=match[2] and int(match[2]), cluster=match[3]))
    return references


References = Annotated[list[Reference], BeforeValidator(_read)]
