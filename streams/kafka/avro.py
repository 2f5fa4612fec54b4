"""Avro through a Confluent schema registry, in and out."""

import io
import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import fastavro
import msgspec
import numpy as np
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError
from httpx2 import HTTPError

from churnwatch.schemas.avro import avro_schema
from churnwatch.schemas.config import Config
from churnwatch.schemas.events import MAX_RECORD_BYTES
from churnwatch.streams.intake.json_records import JsonParser
from churnwatch.streams.intake.raw import OFFSET, PROBLEM, RawBatch
from churnwatch.streams.kafka.clients import Unreachable

_UNKNOWN_SCHEMA = 40403
_HEADER_BYTES = 5  # a zero, then the schema's id
_MAX_SCHEMA_ID = 2**31 - 1


def _registry(config: Config) -> SchemaRegistryClient:
    settings = config.registry
    login = {"basic.auth.user.info": settings.user_info.get_secret_value()} if settings.user_info else {}
    return SchemaRegistryClient({"url": settings.url} | login)


class AvroParser:
    """Each record is read with the schema that wrote it, so fields may come and go. JSON passes through."""

    def __init__(self, config: Config) -> None:
        self._registry, self._json, self._schemas = _registry(config), JsonParser(), dict[bytes, Any]()

    def parse(self, source: str, values: Sequence[bytes], offsets: np.ndarray) -> Iterator[RawBatch]:
        problems: dict[int, str] = {}
        documents = [
            self._as_json(value, at, problems) for at, value in zip(offsets.tolist(), values, strict=True)
        ]
        for batch in self._json.parse(source, documents, offsets):
            frame = batch.frame
            if PROBLEM in frame.columns:
                ours = frame[OFFSET].replace_strict(
                    problems, default=None, return_dtype=frame.schema[PROBLEM]
                )
                frame = frame.with_columns(ours.fill_null(frame[PROBLEM]).alias(PROBLEM))
            yield RawBatch(
                source, frame, lambda wanted: [values[at] for at in np.searchsorted(offsets, wanted)]
            )

    def _as_json(self, value: bytes, offset: int, problems: dict[int, str]) -> bytes:
        if not value or value[0] or len(value) > MAX_RECORD_BYTES:
            return value
        try:
            return msgspec.json.encode(self._read(value))
        except HTTPError as error:  # the record may be fine, so it must not be rejected
            raise Unreachable(f"cannot reach the schema registry: {type(error).__name__}") from None
        except SchemaRegistryError as error:
            if error.error_code != _UNKNOWN_SCHEMA:
                raise Unreachable(f"the schema registry answered {error.http_status_code}") from None
            problems[offset] = "the registry does not know the record's schema"
        except Exception:  # fastavro raises many kinds
            problems[offset] = "not valid Avro"
        return b""

    def _read(self, value: bytes) -> Any:
        """The registry client's own deserialiser spends five times as long on each record."""
        record = io.BytesIO(value)
        if (header := record.read(_HEADER_BYTES)) not in self._schemas:
            number = int.from_bytes(header)
            if len(header) < _HEADER_BYTES or number > _MAX_SCHEMA_ID:
                raise ValueError("no schema id")  # a registry's refusal could look like an outage
            self._schemas[header] = self._parsed(self._registry.get_schema(number), {})
        return fastavro.schemaless_reader(record, self._schemas[header])

    def _parsed(self, schema: Schema, named: dict[str, Any]) -> Any:
        for reference in schema.references or ():
            self._parsed(
                self._registry.get_version(str(reference.subject), reference.version or 1).schema, named
            )
        return fastavro.parse_schema(json.loads(schema.schema_str or ""), named)


class _OutputSchema(NamedTuple):
    text: str
    parsed: Any
    fields: frozenset[str]


class AvroWriter:
    """Subjects are `<topic>-churnwatch.<type>`, since a topic holds several types."""

    def __init__(self, config: Config) -> None:
        self._registry = _registry(config)
        self._schemas: dict[str, _OutputSchema] = {}  # by type
        self._headers: dict[str, bytes] = {}  # by subject

    def encode(self, kind: str, topic: str, lines: list[bytes]) -> list[bytes]:
        schema = self._schema(kind)
        header, values = self._header(f"{topic}-churnwatch.{kind}", schema), []
        for record in map(msgspec.json.decode, lines):
            record["extra"] = {name: value for name, value in record.items() if name not in schema.fields}
            fastavro.schemaless_writer(buffer := io.BytesIO(), schema.parsed, record)
            values.append(header + buffer.getvalue())
        return values

    def _schema(self, kind: str) -> _OutputSchema:
        if kind not in self._schemas:
            schema = avro_schema(kind)
            fields = frozenset(field["name"] for field in schema["fields"])
            self._schemas[kind] = _OutputSchema(json.dumps(schema), fastavro.parse_schema(schema), fields)
        return self._schemas[kind]

    def _header(self, subject: str, schema: _OutputSchema) -> bytes:
        if subject not in self._headers:
            number = self._registry.register_schema(subject, Schema(schema.text, "AVRO"))
            self._headers[subject] = number.to_bytes(_HEADER_BYTES)
        return self._headers[subject]
