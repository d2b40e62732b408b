"""The base of every model that is written under ``.ckpt/``, at any depth of a file."""

from pydantic import BaseModel, ConfigDict


class StoredPart(BaseModel):
    """It keeps the fields that a newer release wrote, so that they survive our rewriting it. They decide nothing."""

    model_config = ConfigDict(extra="allow")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(
            getattr(self, name) == getattr(other, name) for name in type(self).model_fields
        )

    __hash__ = None  # type: ignore[assignment]  # pydantic gives one to a frozen model
