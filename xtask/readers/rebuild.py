"""A consumer's second step: applies rows and DDL to MySQL, and holds the result against the source."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from comparison import Fingerprint, covered_rows, differences, fingerprint, row_difference
from database import Contents, Database, Row, Table
from decoding import Protocol
from events import Change, Ddl, require
from ordering import Arrival, in_commit_order

# An option of every protocol: all changes of a row go to one partition.
KEYS_KEEP_PARTITION = "keys-keep-partition"


@dataclass
class Source:
    """What the suite saw of the source while a case ran."""

    # Whether `cdc` or the destination was killed.
    repeats: bool
    # Its contents whenever the checkpoint had caught up with it.
    points: list[Contents] = field(default_factory=list)
    # A ts, and the SET statement for the time and the zone in which the DDL up to that ts ran. No message has those.
    clocks: list[tuple[int, str]] = field(default_factory=list)


class OpenTable:
    """A table's rows between two DDLs. They are held here, where an old image has to match exactly."""

    def __init__(self, protocol: Protocol, table: Table, rows: Iterable[Row]) -> None:
        self.protocol, self.table = protocol, table
        self._key = [table.columns[name] for name in table.key] or table.stored()
        self._rows: dict[Fingerprint, list[Row]] = defaultdict(list)
        self._latest: dict[Fingerprint, Arrival] = {}
        for row in rows:
            self._rows[fingerprint(protocol, self._key, row)].append(row)

    def rows(self) -> list[Row]:
        return [row for rows in self._rows.values() for row in rows]

    def remove(self, arrival: Arrival, change: Change) -> None:
        old = self.protocol.image(self.table, change.before)
        rows = self._rows_like(arrival, old, change.partial)
        require(rows, "no row has the old image's key")
        columns = [self.table.columns[name] for name in old]
        difference = row_difference(self.protocol, columns, {"in the old image": [old], "in the table": [rows.pop()]})
        require(not difference, f"the old image is not the row\n{difference}")

    def add(self, arrival: Arrival, change: Change) -> None:
        new = self.protocol.image(self.table, change.after)
        rows = self._rows_like(arrival, new, partial=False)
        if change.upsert:
            require(self.table.key, "the table has no key to find the old row by")
            rows.clear()
        require(not (rows and self.table.key), "a row with the new image's key exists")
        rows.append(new)

    def _rows_like(self, arrival: Arrival, image: Row, partial: bool) -> list[Row]:
        missing = [
            column.name for column in (self._key if partial else self.table.stored()) if column.name not in image
        ]
        require(not missing, f"the image lacks {missing}")
        key = fingerprint(self.protocol, self._key, image)
        # A consumer that applies each partition as it comes must end with the same row.
        latest, self._latest[key] = self._latest.get(key, arrival), arrival
        if latest.partition == arrival.partition:
            require(arrival.position >= latest.position or not self.table.key, "it overtook a change of its key")
        elif self.table.has_primary_key:
            require(KEYS_KEEP_PARTITION not in self.protocol.options, f"its key was in partition {latest.partition}")
        return self._rows[key]


class Rebuild:
    def __init__(self, protocol: Protocol, target: Database, source: Source) -> None:
        self._protocol, self._target, self._source = protocol, target, source
        self._open: dict[tuple[str, str], OpenTable] = {}

    def run(self, arrivals: Iterable[Arrival]) -> int:
        """Starts from an empty server, and compares at each point. Returns the number of rows compared."""
        self._target.clear()
        ordered = in_commit_order(arrivals, self._source.repeats)
        points = self._source.points
        late = [arrival.event for arrival in ordered if arrival.point >= len(points)]
        require(not late, f"these arrived after the last checkpoint had covered them: {late[:3]}")
        for point, contents in enumerate(points):
            due = (arrival for arrival in ordered if arrival.point == point)
            for _, commit in groupby(due, lambda arrival: arrival.event.ts):
                self._apply(list(commit))
            self._store()
            found = "\n".join(differences(self._protocol, contents, self._target.contents()))
            require(not found, f"at comparison {point + 1} of {len(points)}: {found}")
        return sum(covered_rows(self._protocol, contents) for contents in points)

    def _apply(self, commit: Sequence[Arrival]) -> None:
        # A transaction has one change for each key, spread over partitions. With the old rows gone first, any order
        # gives the same result.
        for step in (self._remove, self._add, self._run_ddl):
            for arrival in commit:
                try:
                    step(arrival)
                except Exception as error:
                    error.add_note(f"while applying {arrival!r:.2000}")
                    raise

    def _remove(self, arrival: Arrival) -> None:
        change = arrival.event
        if isinstance(change, Change) and change.before is not None and (table := self._table_of(change)):
            table.remove(arrival, change)

    def _add(self, arrival: Arrival) -> None:
        change = arrival.event
        if isinstance(change, Change) and change.after is not None and (table := self._table_of(change)):
            table.add(arrival, change)

    def _run_ddl(self, arrival: Arrival) -> None:
        ddl = arrival.event
        if isinstance(ddl, Ddl):
            self._store()
            clock = next((clock for ts, clock in self._source.clocks if ts >= ddl.ts), None)
            self._target.run_ddl(ddl.schema, ddl.sql, clock)

    def _table_of(self, change: Change) -> OpenTable | None:
        name = (change.schema, change.table)
        if name not in self._open:
            table = self._target.table(*name)
            if not self._protocol.covers(table):
                return None
            self._open[name] = OpenTable(self._protocol, table, self._target.rows(table))
        return self._open[name]

    def _store(self) -> None:
        """Reads the rows back, since MySQL would quietly mend a wrong value or generated column."""
        while self._open:
            _, held = self._open.popitem()
            self._target.overwrite(held.table, held.rows())
            sides = {"as sent": held.rows(), "as stored": self._target.rows(held.table)}
            difference = row_difference(self._protocol, held.table.stored(), sides)
            require(not difference, f"{held.table} does not hold what was sent\n{difference}")
