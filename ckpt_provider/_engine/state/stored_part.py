"""The base of every model that is written under ``.ckpt/``, at any depth of a file."""

from pydantic import BaseModel, ConfigDict


class StoredPart(BaseModel):
    """
    Fields that a newer release wrote are kept when we rewrite the file, and are otherwise ignored.

    A field's alias is its key in the file, which must never change.
    """

    model_config = ConfigDict(extra="allow", validate_by_name=True, serialize_by_alias=True)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(
            getattr(self, name) == getattr(other, name) for name in type(self).model_fields
        )

    __hash__ = None  # type: ignore[assignment]  # pydantic gives one to a frozen model
