"""Holds today's kit to what each release promised and stored. docs/upgrading.md describes the folder."""

from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
RECORDS = HERE / "records"
