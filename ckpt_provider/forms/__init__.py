"""What the ready DAGs import: their trigger forms, and what turns the fields into arguments."""

__all__: list[str] = []
