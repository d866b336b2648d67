"""What both protocols of the storage sink share: schema files, `metadata`, and the version under which a row lies."""

import json
import re
import zlib
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import tzinfo
from typing import Any
from urllib.parse import unquote

from decoding import Protocol
from events import Change, Ddl, Event, Record, Watermark, require

SchemaFile = dict[str, Any]


class Files(Protocol):
    def __init__(self, zone: tzinfo, options: Mapping[str, str]) -> None:
        super().__init__(zone, options)
        # By table and version.
        self._schemas: dict[tuple[str, str], dict[int, SchemaFile]] = defaultdict(dict)
        # By table and version, the highest commit ts.
        self._latest: dict[tuple[str, str], dict[int, int]] = defaultdict(dict)

    @abstractmethod
    def changes(self, schema: SchemaFile, content: str) -> Iterable[Change]:
        """The rows of a data file."""

    def decode(self, record: Record) -> Iterator[Event]:
        key, content = (record.key or b"").decode(), (record.value or b"").decode()
        if key == "metadata":
            yield Watermark(json.loads(content)["checkpoint-ts"], everywhere=True)
            return
        parts = [re.sub("(%[0-9A-F]{2})+", lambda found: unquote(found[0]), part) for part in key.split("/")]
        if parts[-1].startswith("schema_"):
            name = (parts[0], "".join(parts[1:-2]))
            yield from self._schema_file(name, parts[-1], json.loads(content))
        else:
            name = (parts[0], parts[1])
            yield from self._data_file(name, int(parts[2]), content)
        # A consumer goes by versions, and does not sort by commit ts.
        for version, latest in self._latest[name].items():
            overtaken = [later for later in self._schemas[name] if version < later < latest]
            require(not overtaken, f"{name} has a row of {latest} under {version}, before the versions {overtaken}")

    def _schema_file(self, name: tuple[str, str], file_name: str, schema: SchemaFile) -> Iterator[Ddl]:
        version = schema["TableVersion"]
        require((schema["Schema"], schema["Table"]) == name, f"it is not about {name}")
        require(file_name == f"schema_{version}_{checksum(schema):010}.json", "its name does not fit its content")
        require(version not in self._schemas[name], "its version has another file")
        self._schemas[name][version] = schema
        if schema["Query"]:
            yield Ddl(version, *name, schema["Query"])

    def _data_file(self, name: tuple[str, str], version: int, content: str) -> Iterator[Change]:
        require(version in self._schemas[name], "its version has no schema file")
        require(content.endswith("\r\n"), "it does not end with a terminator")
        for change in self.changes(self._schemas[name][version], content):
            require((change.schema, change.table) == name and change.ts > version, f"{change} does not belong there")
            self._latest[name][version] = max(change.ts, self._latest[name].get(version, 0))
            yield change


def checksum(schema: SchemaFile) -> int:
    columns = sorted(schema["TableColumns"] or [], key=lambda column: column["ColumnName"].encode())
    shape = {"Table": schema["Table"], "Schema": schema["Schema"], "Version": 0, "TableColumns": columns}
    text = json.dumps(shape | {"TableColumnsTotal": len(columns)}, indent=4, ensure_ascii=False)
    return zlib.crc32(re.sub("[<>&\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", text).encode())
