"""MySQL's columns, and one exact Python value for each value that they hold.

| Column                                   | Value                                                      |
|------------------------------------------|------------------------------------------------------------|
| integers, YEAR, BIT                      | int                                                        |
| ENUM, SET                                | int: the ordinal, the mask                                 |
| FLOAT, DOUBLE                            | float; that of a FLOAT has gone through `single`           |
| DECIMAL                                  | Decimal                                                    |
| DATE, TIME, DATETIME, TIMESTAMP (in UTC) | str as MySQL prints it, with the column's fraction digits  |
| text; binary strings                     | str; bytes                                                 |
| JSON, VECTOR                             | str, as `Column.parse` spells it                           |
"""

import json
import math
import struct
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from decimal import Decimal

Value = int | float | Decimal | str | bytes | None

INTEGERS = frozenset({"tinyint", "smallint", "mediumint", "int", "bigint"})
# Not integers, but with an int as their value.
COUNTED = frozenset({"year", "bit", "enum", "set"})
TEXTS = frozenset({"char", "varchar", "tinytext", "text", "mediumtext", "longtext"})
BINARIES = frozenset({"binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob"})


def single(number: float | str | Decimal) -> float:
    """The nearest 32-bit float. Pass a number's text if there is one: going through a double rounds twice."""
    double, exact = float(number), Decimal(number)
    # Rounding to odd first makes the second rounding exact.
    if Decimal(double) != exact and struct.pack(">d", double)[-1] % 2 == 0:
        double = math.nextafter(double, math.inf if exact > Decimal(double) else -math.inf)
    return float(struct.unpack("f", struct.pack("f", double))[0])


def quote(identifier: str) -> str:
    return "`" + identifier.replace("`", "``") + "`"


@dataclass(frozen=True)
class Column:
    name: str
    # The bare type in lower case, such as `varchar`.
    type: str
    # The numbers after the type: (10, 2) for `decimal(10,2)`, (3,) for `datetime(3)`.
    sizes: tuple[int, ...]
    members: tuple[str, ...]
    unsigned: bool
    nullable: bool
    generated: bool
    virtual: bool

    def parse(self, text: str, zone: tzinfo = UTC) -> Value:
        """Reads a value from its text, with ENUM, SET and BIT as numbers and a TIMESTAMP in `zone`."""
        match self.type:
            case kind if kind in INTEGERS | COUNTED:
                return int(text)
            case "float":
                return single(text)
            case "double":
                return float(text)
            case "decimal":
                return Decimal(text)
            case "json":
                return json.dumps(json.loads(text), sort_keys=True, ensure_ascii=False)
            case "vector":
                return json.dumps([single(number) for number in json.loads(text, parse_int=str, parse_float=str)])
            case "timestamp" if not text.startswith("0000"):
                seconds, dot, fraction = text.partition(".")
                instant = datetime.fromisoformat(seconds).replace(tzinfo=zone).astimezone(UTC)
                return f"{instant:%Y-%m-%d %H:%M:%S}{dot}{fraction}"
            case kind if kind in BINARIES:
                raise ValueError(f"{self.name} is binary, so it has no text")
        return text

    def number_of(self, names: str) -> int:
        """The ordinal or the mask that prints as `names`. Where several do, the lowest."""
        if not names:
            return 0
        if self.type == "enum":
            return self.members.index(names) + 1
        return sum(1 << self.members.index(name) for name in names.split(","))

    def names_of(self, number: int) -> str:
        """How an ordinal or a mask prints."""
        if self.type == "enum":
            return self.members[number - 1] if number else ""
        return ",".join(name for bit, name in enumerate(self.members) if number >> bit & 1)

    def through_names(self, value: Value) -> Value:
        """What is left of a value if ENUM and SET are sent as names: an empty name reads as no member."""
        if self.type in ("enum", "set") and isinstance(value, int):
            return self.number_of(self.names_of(value))
        return value

    def expression(self) -> str:
        """Selects the column without rounding."""
        name = quote(self.name)
        if self.type in COUNTED:
            return f"CAST({name} AS UNSIGNED)"
        if self.type in ("float", "double"):
            return f"CAST({name} AS DOUBLE)"
        return f"HEX({name})" if self.type == "vector" else name

    def selected(self, field: bytes | None) -> Value:
        """Reads what `expression` gave."""
        if field is None or self.type in BINARIES:
            return field
        if self.type == "vector":
            return json.dumps([number for (number,) in struct.iter_unpack("<f", bytes.fromhex(field.decode()))])
        return self.parse(field.decode())

    def literal(self, value: Value) -> str:
        match value:
            case None:
                return "NULL"
            case bytes():
                return f"X'{value.hex()}'"
            case str() if self.type == "vector":
                return f"X'{b''.join(struct.pack('<f', number) for number in json.loads(value)).hex()}'"
            case str():
                return f"_utf8mb4 X'{value.encode().hex()}'"
            case float():
                return f"{value:.17e}"
            case Decimal():
                return f"{value:f}"
        return str(value)
