"""Files of canal-json with the TiDB extension."""

import json
from collections.abc import Iterator

from events import Change, Mismatch
from protocols import canal_json
from protocols.files import Files, SchemaFile


class Decoder(Files, canal_json.Decoder):
    def changes(self, schema: SchemaFile, content: str) -> Iterator[Change]:
        for line in content.removesuffix("\r\n").split("\r\n"):
            event = canal_json.event_of(json.loads(line))
            if not isinstance(event, Change):
                raise Mismatch(f"{event} is not a row")
            yield event
