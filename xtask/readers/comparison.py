"""How two servers differ once a protocol's lossy mappings have been applied."""

from collections import Counter
from collections.abc import Iterable, Iterator

from columns import Column, Value
from database import Contents, Row
from decoding import Protocol

ROWS_SHOWN = 3
CHARS_SHOWN = 200

Fingerprint = tuple[Value, ...]


def fingerprint(protocol: Protocol, columns: Iterable[Column], row: Row) -> Fingerprint:
    """Equal for two rows unless the protocol can tell them apart in these columns."""
    values = (None if row[c.name] is None else protocol.lossy(c, row[c.name]) for c in columns)
    # Zero equals minus zero, but prints differently.
    return tuple(repr(value) if isinstance(value, float) else value for value in values)


def row_difference(protocol: Protocol, columns: list[Column], sides: dict[str, list[Row]]) -> str | None:
    """Compares the rows of two named sides, in any order."""
    ours, theirs = (Counter(fingerprint(protocol, columns, row) for row in rows) for rows in sides.values())
    if ours == theirs:
        return None
    surplus = [list((ours - theirs).elements()), list((theirs - ours).elements())]
    differing = [n for n in range(len(columns)) if len({frozenset(row[n] for row in rows) for rows in surplus}) > 1]
    shown = sorted({0, *differing}) if differing else range(len(columns))
    lines = []
    for side, rows in zip(sides, surplus, strict=True):
        lines.append(f"  {len(rows)} only {side}")
        for row in sorted(rows, key=repr)[:ROWS_SHOWN]:
            lines.append("    " + ", ".join(f"{columns[n].name}={row[n]!r:.{CHARS_SHOWN}}" for n in shown))
    return "\n".join(lines)


def differences(protocol: Protocol, source: Contents, rebuilt: Contents) -> Iterator[str]:
    for name in sorted(source.keys() | rebuilt.keys()):
        ours, theirs = source.get(name), rebuilt.get(name)
        judged = ours or theirs
        if judged and judged.table and not protocol.covers(judged.table):
            continue
        if not ours or not theirs:
            yield f"{name} is only in the {'source' if ours else 'rebuilt server'}"
        elif protocol.definition(ours.definition) != protocol.definition(theirs.definition):
            yield f"{name} is defined differently\nsource: {ours.definition}\nrebuilt: {theirs.definition}"
        elif ours.table:
            sides = {"in the source": ours.rows, "in the rebuilt table": theirs.rows}
            if difference := row_difference(protocol, list(ours.table.columns.values()), sides):
                yield f"{name} has different rows\n{difference}"


def covered_rows(protocol: Protocol, source: Contents) -> int:
    return sum(len(found.rows) for found in source.values() if found.table and protocol.covers(found.table))
