"""The documents that benchmarks print: one for each, with its rows and its targets."""

import json
from collections.abc import Iterable
from typing import Any

Document = dict[str, Any]
Row = dict[str, Any]


def parse(text: str) -> list[Document]:
    """Read one document, or a list of them."""
    value = json.loads(text)
    return value if isinstance(value, list) else [value]


def dump(documents: list[Document]) -> str:
    return "[\n" + ",\n".join(json.dumps(document) for document in documents) + "\n]"


def is_counted(document: Document) -> bool:
    """Whether it ran on a stand-in driver, and so holds counts and no times."""
    return bool(document.get("hardware", {}).get("standin"))


def distinct(rows: Iterable[Row], field: str) -> list[str]:
    return list(dict.fromkeys(row[field] for row in rows))


def is_ferrys(subject: str) -> bool:
    return "ferry" in subject


def shows_rates(document: Document) -> bool:
    """Bulk work is told in GB/s, and the rest by its time."""
    return document["benchmark"] in ("relayout", "packing", "trees", "duplex", "devices", "cold")


def gigabytes_per_second(row: Row) -> float:
    return float(row["bytes"] / row["median_ns"])
