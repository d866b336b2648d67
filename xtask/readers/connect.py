"""Kafka Connect's `JsonConverter`, in one JVM that lives as long as the reader."""

import functools
import json
import subprocess
from pathlib import Path
from typing import Any

from events import require


@functools.cache
def _converter(class_path: str) -> subprocess.Popen[bytes]:
    flags = ["-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]
    command = ["java", *flags, "-cp", class_path, str(Path(__file__).with_name("ConnectReader.java"))]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def read(class_path: str, message: bytes) -> Any:
    """The payload of a key or value with a schema, as Connect understood it: only declared fields, bytes as base64."""
    converter = _converter(class_path)
    assert converter.stdin and converter.stdout
    converter.stdin.write(len(message).to_bytes(4) + message)
    converter.stdin.flush()
    line = converter.stdout.readline()
    require(line and not line.startswith(b"!"), f"JsonConverter refused it: {line.decode()}")
    return json.loads(line)
