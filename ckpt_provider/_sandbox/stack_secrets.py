"""Generate the secrets of the Compose stack at its first start."""

import secrets
from pathlib import Path

import typer


def write(file: Path, text: str) -> None:
    """Write a file atomically, readable only by its owner."""
    draft = file.with_suffix(".draft")
    draft.touch(0o600)
    draft.write_text(text)
    draft.replace(file)


def main(for_airflow: Path, for_cluster: Path) -> None:
    password = for_airflow / "postgres_password"
    lengths = {password: 16, for_airflow / "jwt_secret": 64, for_cluster / "s3_key": 8, for_cluster / "s3_secret": 16}
    for file, length in lengths.items():
        if not file.exists():
            write(file, secrets.token_hex(length))
    write(for_airflow / "pgpass", f"*:*:*:*:{password.read_text()}\n")


if __name__ == "__main__":
    typer.run(main)
