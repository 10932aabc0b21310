"""Records from a Kafka topic. An offset is committed only once its record is in the log or the dead-letter topic."""

import threading
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

import msgspec
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer
from kafka.errors import (
    CommitFailedError,
    KafkaError,
    RebalanceInProgressError,
    TopicAlreadyExistsError,
    UnsupportedCodecError,
)

from counterfoil.api.importers.pipeline import Intake, Rejection, Tally, from_values
from counterfoil.api.importers.reading import Unreadable
from counterfoil.api.importers.records import Options
from counterfoil.ledger.errors import InvalidInput, Unavailable
from counterfoil.ledger.replicate.kafka.settings import KafkaSettings
from counterfoil.ledger.replicate.kafka.topic import ANSWER_SECONDS, DELIVERY_SECONDS

GROUP = "counterfoil-import"
POLL_RECORDS = 1_000


def consume(
    settings: KafkaSettings,
    options: Options,
    make_intake: Callable[[Callable[[Rejection], None]], Intake],
    once: bool,
    stop: threading.Event,
    origin: str,
) -> Tally:
    """``origin`` names the log, so that each log that imports a topic has offsets of its own."""
    topic, kind, causes = str(settings.topic), options.format or "jsonl", list[Rejection]()
    if kind in ("csv", "auditd", "transcript"):
        raise InvalidInput(f"Each record of a topic is one JSON value, which {kind} is not.")
    intake = make_intake(causes.append)
    common = settings.client_options() | {"bootstrap_timeout_ms": ANSWER_SECONDS * 1_000}
    reading = {
        "group_id": f"{GROUP}:{origin}:{topic}",
        "enable_auto_commit": False,
        "auto_offset_reset": "earliest",
        "isolation_level": "read_committed",
    }
    try:
        with closing(KafkaAdminClient(**common)) as admin:
            if topic not in (names := admin.list_topics()):
                raise Unavailable(f"There is no Kafka topic {topic} that this user may see.")
            if f"{topic}.dead" not in names:
                with suppress(TopicAlreadyExistsError):
                    admin.create_topics({f"{topic}.dead": {"num_partitions": 1}})
        with closing(KafkaConsumer(topic, **common, **reading)) as consumer, closing(KafkaProducer(**common)) as dead:
            while not stop.is_set():
                letters = []
                for record in (one for batch in consumer.poll(500, POLL_RECORDS).values() for one in batch):
                    place = f"{topic}/{record.partition}"
                    intake.take(kind, from_values([(record.offset, _value(record.value))], kind, options), place)
                    if causes:
                        headers = [
                            ("cause", causes[0]["cause"].encode()),
                            ("from", f"{place}/{record.offset}".encode()),
                        ]
                        letters.append(dead.send(f"{topic}.dead", record.value or b"", record.key, headers))
                        causes.clear()
                intake.flush()
                for letter in letters:
                    letter.get(DELIVERY_SECONDS)
                if assigned := list(consumer.assignment()):
                    try:
                        consumer.commit()
                    except (CommitFailedError, RebalanceInProgressError):
                        continue  # polling joins the group again, and a record read twice is added once
                    if once and all(
                        consumer.position(one) >= end for one, end in consumer.end_offsets(assigned).items()
                    ):
                        break
    except UnsupportedCodecError as error:
        raise InvalidInput(
            f"{topic} cannot be read: {error}. Run `pip install 'kafka-python[lz4,snappy,zstd]'`."
        ) from None
    except KafkaError as error:
        raise Unavailable(
            f"Kafka at {settings.brokers} cannot be used: {error}. Nothing is lost; run it again."
        ) from None
    return intake.tally


def _value(data: bytes | None) -> Any:
    try:
        return msgspec.json.decode(data or b"")
    except (ValueError, RecursionError):
        return Unreadable("It is not one JSON value in UTF-8.")
