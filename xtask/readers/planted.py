"""Checks the judge: it must notice each small fault that is planted in a good run of planted.sql."""

from collections.abc import Iterator
from dataclasses import replace

import pymysql

from comparison import differences
from database import Contents, Database
from decoding import Protocol
from events import Change, Ddl, Mismatch, Watermark, require
from ordering import Arrival
from rebuild import KEYS_KEEP_PARTITION, Rebuild, Source

TABLE = "`planted`.`pairs`"
ER_NO_SUCH_TABLE = 1146


def check(protocol: Protocol, target: Database, source: Source, arrivals: list[Arrival]) -> int:
    """Returns the number of faults that were planted."""
    Rebuild(protocol, target, source).run(arrivals)
    rebuilt = target.contents()
    sources, outputs = list(other_sources(source.points[-1])), list(faulty_outputs(protocol, arrivals))
    for fault, contents in sources:
        require(any(differences(protocol, contents, rebuilt)), f"unnoticed: {fault}")
    for fault, faulty in outputs:
        require(is_refused(Rebuild(protocol, target, source), faulty), f"unnoticed: {fault}")
    return len(sources) + len(outputs)


def is_refused(rebuild: Rebuild, arrivals: list[Arrival]) -> bool:
    """A crash of the judge is no refusal."""
    try:
        rebuild.run(replace(arrival, position=position) for position, arrival in enumerate(arrivals))
    except Mismatch:
        return True
    except pymysql.ProgrammingError as error:
        # The DDL that a snapshot loses is a CREATE TABLE.
        if error.args[0] != ER_NO_SUCH_TABLE:
            raise
        return True
    return False


def other_sources(contents: Contents) -> Iterator[tuple[str, Contents]]:
    """The table's two rows are as close as they can be in each column, and a lossy mapping must not join them."""
    table = contents[TABLE]
    first, second = table.rows
    for name in first:
        for value in (second[name], None):
            yield f"{name} = {value!r}", contents | {TABLE: replace(table, rows=[first | {name: value}, second])}
    yield "a row fewer", contents | {TABLE: replace(table, rows=[first])}
    yield "a row twice", contents | {TABLE: replace(table, rows=[first, second, second])}
    yield "another type", contents | {TABLE: replace(table, definition=table.definition.replace("bigint", "int"))}
    yield "a table more", contents | {"`planted`.`extra`": table}
    yield "a table fewer", {name: found for name, found in contents.items() if name != TABLE}


def faulty_outputs(protocol: Protocol, arrivals: list[Arrival]) -> Iterator[tuple[str, list[Arrival]]]:
    changes = [(a, a.event) for a in arrivals if isinstance(a.event, Change) and a.event.table == "counter"]
    changes.sort(key=lambda pair: pair[1].ts)
    (first, insert), (last, update) = changes[0], changes[-1]
    ddl = max((a.event for a in arrivals if isinstance(a.event, Ddl)), key=lambda event: event.ts)

    def instead_of(old: Arrival, *new: Arrival) -> list[Arrival]:
        return [kept for arrival in arrivals for kept in (new if arrival is old else [arrival])]

    yield "a lost row", [arrival for arrival in arrivals if arrival.event.ts != update.ts]
    yield "a lost DDL", [arrival for arrival in arrivals if arrival.event != ddl]
    yield "a row after its watermark", instead_of(last, replace(last, event=Watermark(update.ts)), last)
    yield "a row after its checkpoint", instead_of(last, replace(last, point=last.point + 1))
    if not update.upsert:
        yield "a repeat without a restart", instead_of(last, last, last)
    if protocol.is_snapshot:
        # It has one change for each key.
        return
    yield "a stale new image", instead_of(last, replace(last, event=replace(update, after=insert.after)))
    yield "changes out of order", [{id(first): last, id(last): first}.get(id(a), a) for a in arrivals]
    if KEYS_KEEP_PARTITION in protocol.options:
        yield "a key in two partitions", instead_of(last, replace(last, partition="other"))
    if update.before is not None and not update.partial:
        yield "a stale old image", instead_of(last, replace(last, event=replace(update, before=insert.after)))
