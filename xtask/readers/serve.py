"""Reads what a sink wrote as a consumer would, with none of the product's code, and rebuilds the tables in MySQL."""

import base64
import importlib
from dataclasses import dataclass, field
from zoneinfo import ZoneInfo

import planted
from calls import serve
from database import Database
from decoding import Protocol
from events import Record, Watermark
from ordering import Arrival, Watermarks
from rebuild import Rebuild, Source


@dataclass
class Feed:
    """The output of one changefeed."""

    protocol: Protocol
    arrivals: list[Arrival] = field(default_factory=list)
    watermarks: Watermarks = field(default_factory=Watermarks)


class Session:
    """One case at a time."""

    def begin(self, source_port: int, target_port: int, zone: str, repeats: bool) -> None:
        self._source_server, self._target = Database(source_port), Database(target_port)
        self._zone, self._source = ZoneInfo(zone), Source(repeats)
        self._feeds: dict[str, Feed] = {}

    def end(self) -> None:
        self._source_server.close()
        self._target.close()

    def open(self, feed: str, decoder: str, options: dict[str, str]) -> None:
        self._feeds[feed] = Feed(importlib.import_module(f"protocols.{decoder}").Decoder(self._zone, options))

    def append(self, feed: str, records: list[tuple[str, str | None, str | None]]) -> None:
        output = self._feeds[feed]
        for partition, *encoded in records:
            key, value = (None if text is None else base64.b64decode(text) for text in encoded)
            record = Record(partition, key, value)
            try:
                events = list(output.protocol.decode(record))
            except Exception as error:
                error.add_note(f"while decoding {record!r:.2000}")
                raise
            for event in events:
                output.arrivals.append(Arrival(event, partition, len(output.arrivals), len(self._source.points)))
                if isinstance(event, Watermark):
                    output.watermarks.note(partition, event)

    def watermark(self, feed: str, partitions: list[str]) -> int:
        return min(map(self._feeds[feed].watermarks.of, partitions))

    def note_clock(self, ts: int, clock: str) -> None:
        self._source.clocks.append((ts, clock))

    def expect_snapshot(self) -> None:
        self._source_server.is_catalogued = self._target.is_catalogued = True
        # Its statements are in the changefeed's zone.
        self._source.clocks.append((2**64, f"SET time_zone = '{self._zone.key}'"))
        for feed in self._feeds.values():
            feed.protocol.is_snapshot = True

    def mark(self) -> int:
        contents = self._source_server.contents()
        self._source.points.append(contents)
        return sum(len(found.rows) for found in contents.values())

    def ambiguous_table(self) -> str | None:
        """A table whose rows a consumer cannot rebuild from output with repeats."""
        for contents in self._source.points if self._source.repeats else []:
            for found in contents.values():
                keyless = found.table if found.table and not found.table.key else None
                is_read = keyless and any(feed.protocol.covers(keyless) for feed in self._feeds.values())
                if is_read and len(set(map(repr, found.rows))) < len(found.rows):
                    return str(keyless)
        return None

    def compare(self, feed: str) -> int:
        output = self._feeds[feed]
        return Rebuild(output.protocol, self._target, self._source).run(output.arrivals)

    def plant(self, feed: str) -> int:
        output = self._feeds[feed]
        return planted.check(output.protocol, self._target, self._source, output.arrivals)


if __name__ == "__main__":
    serve(Session())
