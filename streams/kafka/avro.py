"""Avro through a Confluent schema registry, in and out."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
from confluent_kafka.schema_registry import SchemaRegistryClient, topic_record_subject_name_strategy
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.error import SchemaRegistryError
from confluent_kafka.serialization import MessageField, SerializationContext
from httpx2 import HTTPError

from churnwatch.schemas.avro import avro_schema
from churnwatch.schemas.config import Config
from churnwatch.schemas.events import MAX_RECORD_BYTES
from churnwatch.streams.intake.json_records import JsonParser
from churnwatch.streams.intake.raw import OFFSET, PROBLEM, RawBatch
from churnwatch.streams.kafka.clients import Unreachable

_UNKNOWN_SCHEMA = 40403


def _registry(config: Config) -> SchemaRegistryClient:
    settings = config.registry
    login = {"basic.auth.user.info": settings.user_info.get_secret_value()} if settings.user_info else {}
    return SchemaRegistryClient({"url": settings.url} | login)


class AvroParser:
    """Each record is read with the schema that wrote it, so fields may come and go. JSON passes through."""

    def __init__(self, config: Config, topic: str) -> None:
        self._read, self._json = AvroDeserializer(_registry(config)), JsonParser()
        self._context = SerializationContext(topic, MessageField.VALUE)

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
            return msgspec.json.encode(self._read(value, self._context))
        except HTTPError as error:  # the record may be fine, so it must not be rejected
            raise Unreachable(f"cannot reach the schema registry: {type(error).__name__}") from None
        except SchemaRegistryError as error:
            if error.error_code != _UNKNOWN_SCHEMA:
                raise Unreachable(f"the schema registry answered {error.http_status_code}") from None
            problems[offset] = "the registry does not know the record's schema"
        except Exception:  # fastavro raises many kinds
            problems[offset] = "not valid Avro"
        return b""


class AvroWriter:
    """Subjects are `<topic>-churnwatch.<type>`, since a topic holds several types."""

    def __init__(self, config: Config) -> None:
        self._registry, self._writers = _registry(config), dict[str, AvroSerializer]()

    def encode(self, kind: str, topic: str, lines: list[bytes]) -> list[Any]:
        if kind not in self._writers:
            settings = {"subject.name.strategy": topic_record_subject_name_strategy}
            self._writers[kind] = AvroSerializer(self._registry, json.dumps(avro_schema(kind)), conf=settings)
        context, known = (
            SerializationContext(topic, MessageField.VALUE),
            {f["name"] for f in avro_schema(kind)["fields"]},
        )
        records = map(msgspec.json.decode, lines)
        return [
            self._writers[kind](
                {name: value for name, value in record.items() if name in known}
                | {"extra": {name: value for name, value in record.items() if name not in known}},
                context,
            )
            for record in records
        ]
