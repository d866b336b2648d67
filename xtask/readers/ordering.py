"""A consumer's first step: from partitions with repeats to each event once, in commit order."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from events import Change, Ddl, Event, Watermark, require


@dataclass(frozen=True)
class Arrival:
    event: Event
    partition: str
    # Rises in the order of reading.
    position: int
    # How many comparison points had passed when it was read.
    point: int


class Watermarks:
    def __init__(self) -> None:
        self._partitions: dict[str, int] = defaultdict(int)
        self._everywhere = 0

    def note(self, partition: str, watermark: Watermark) -> None:
        # A restart may repeat an older one.
        self._partitions[partition] = max(self._partitions[partition], watermark.ts)
        if watermark.everywhere:
            self._everywhere = max(self._everywhere, watermark.ts)

    def of(self, partition: str) -> int:
        return max(self._partitions[partition], self._everywhere)


def in_commit_order(arrivals: Iterable[Arrival], repeats: bool) -> list[Arrival]:
    """The first arrival of each row and DDL. `repeats` says whether the changefeed was ever restarted.

    With `repeats`, equal changes in one transaction count as one.
    """
    watermarks = Watermarks()
    seen: Counter[tuple[str, str]] = Counter()
    ddl_copies: Counter[Ddl] = Counter()
    last_ddl: dict[tuple[str, str, str], int] = defaultdict(int)
    firsts = []
    for arrival in arrivals:
        event, partition = arrival.event, arrival.partition
        if isinstance(event, Watermark):
            watermarks.note(partition, event)
            continue
        identity = (partition, repr(event))
        seen[identity] += 1
        if repeats and seen[identity] > 1:
            continue
        watermark = watermarks.of(partition)
        require(event.ts > watermark, f"{event} first arrives in {partition} after the watermark {watermark}")
        table = (partition, event.schema, event.table)
        require(event.ts >= last_ddl[table], f"{event} first arrives in {partition} after a later DDL on its table")
        if isinstance(event, Ddl):
            last_ddl[table] = event.ts
            # Some protocols send a DDL to every partition.
            if seen[identity] <= ddl_copies[event]:
                continue
            ddl_copies[event] += 1
        firsts.append(arrival)
    return sorted(firsts, key=lambda first: (first.point, first.event.ts, not isinstance(first.event, Change)))
