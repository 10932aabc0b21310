"""One log's topic, through kafka-python. Every call ends within a stated time, or raises Unavailable."""

import logging
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, TopicPartition
from kafka.admin import ConfigResource, ConfigResourceType
from kafka.errors import AuthorizationError, KafkaError, TopicAlreadyExistsError, UnknownTopicOrPartitionError

from counterfoil.ledger.errors import InvalidInput, Unavailable
from counterfoil.ledger.replicate.kafka.batches import Record
from counterfoil.ledger.replicate.kafka.producer import Producer
from counterfoil.ledger.replicate.kafka.settings import KafkaSettings

ANSWER_SECONDS = 5
DELIVERY_SECONDS = 15
BATCH_BYTES = 1_000_000  # a broker takes 1,048,588 by default
FETCH_BYTES = 4 * 2**20
FETCH_RECORDS = 8_192

KEEP_EVERYTHING = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
SHORTEST_RETENTION_MS = 7 * 86_400_000  # that brings no warning, once older entries are in the cold tier
# A reader has no codec but gzip unless one is installed, and a batch holds the longest entry.
READABLE = {"compression.type": "producer", "max.message.bytes": "1048588"}
SMALLEST_BATCH_BYTES = 70_000

log = logging.getLogger(__name__)


class _Complaints(logging.Handler):
    """kafka-python raises a bare timeout for a wrong password or certificate, and only logs the cause."""

    cause = ""

    def emit(self, record: logging.LogRecord) -> None:
        found = record.getMessage().partition(" failed: ")[2].partition(" (backoff")[0]
        if not self.cause or "Authentication" in found:  # other later ones are only the timeout
            self.cause = found


_complaints = _Complaints(logging.WARNING)


class Topic:
    """Connects on first use, and again after a failure. Only partition 0 is used: it gives the order."""

    def __init__(self, settings: KafkaSettings, origin: str) -> None:
        self.name = settings.topic_for(origin)
        self.label = f"Kafka topic {self.name}"
        self.batch_bytes = BATCH_BYTES
        self._settings = settings
        self._partition = TopicPartition(self.name, 0)
        self._consumer: Any = None
        self._producer: Producer | None = None
        self._position: int | None = None
        library = logging.getLogger("kafka")
        library.addHandler(_complaints)
        library.propagate = library.propagate and library.level != logging.NOTSET  # unless a host program wants it

    def prepare(self, has_cold_tier: bool = False) -> list[str]:
        """Create the topic if it is missing. Returns warnings about one that would not keep everything."""
        with self._failing(), closing(self._open(KafkaAdminClient)) as admin:
            if admin.describe_topics([self.name])[0]["error_code"] == UnknownTopicOrPartitionError.errno:
                with suppress(TopicAlreadyExistsError):
                    admin.create_topics({self.name: {"num_partitions": 1, "configs": KEEP_EVERYTHING | READABLE}})
                admin.wait_for_topics([self.name], timeout_ms=ANSWER_SECONDS * 1_000)
            resource = ConfigResource(ConfigResourceType.TOPIC, self.name)
            try:
                found = admin.describe_configs([resource], config_filter="all")["topic"][self.name]
            except (AuthorizationError, KeyError):
                found = {}
        if not found:
            return [f"The settings of {self.label} may not be read, so it is not known to keep everything."]
        codec, limit = (found.get(name, {}).get("value") or usual for name, usual in READABLE.items())
        if codec not in ("producer", "uncompressed", "gzip") or int(limit) < SMALLEST_BATCH_BYTES:
            raise InvalidInput(
                f"{self.label} has compression.type={codec} and max.message.bytes={limit}. It needs producer, "
                f"uncompressed or gzip, and at least {SMALLEST_BATCH_BYTES}."
            )
        self.batch_bytes = min(BATCH_BYTES, int(limit))
        if has_cold_tier and int(found.get("retention.ms", {}).get("value") or 0) >= SHORTEST_RETENTION_MS:
            del found["retention.ms"]
        return [
            f"{self.label} has {name}={found[name]['value']}, so it may drop records that a new mirror or a "
            f"restore needs. Set {name}={wanted}."
            for name, wanted in KEEP_EVERYTHING.items()
            if name in found and found[name]["value"] != wanted
        ]

    def start(self) -> int:
        with self._failing():
            return int(self._reader().beginning_offsets([self._partition])[self._partition])

    def end(self) -> int:
        """The offset that the next record will have."""
        with self._failing():
            return int(self._reader().end_offsets([self._partition])[self._partition])

    def read(self, offset: int) -> list[tuple[int, bytes]]:
        """Some records from ``offset`` on, each with its own. There must be at least one."""
        with self._failing():
            consumer = self._reader()
            if offset != self._position:
                consumer.seek(self._partition, offset)
            deadline = time.monotonic() + 2 * ANSWER_SECONDS
            while time.monotonic() < deadline:
                if records := consumer.poll(500, FETCH_RECORDS).get(self._partition):
                    self._position = records[-1].offset + 1
                    return [(record.offset, record.value or b"") for record in records]
            raise KafkaError(f"no record came from offset {offset}")

    def publish(self, records: Sequence[Record]) -> int:
        """Append all of them or none, and return the first one's offset. They must fit in ``batch_bytes``.

        One batch is in flight at a time: a producer that gave up on one and sent the next would leave a gap.
        """
        with self._failing():
            self._producer = self._producer or Producer(self._partition, DELIVERY_SECONDS, **self._options())
            return self._producer.send(records)

    def close(self) -> None:
        consumer, producer = self._consumer, self._producer
        self._consumer = self._producer = self._position = None
        with suppress(KafkaError):
            if consumer:
                consumer.close()
            if producer:
                producer.close()

    def _reader(self) -> Any:
        if self._consumer is None:
            self._consumer = self._open(
                KafkaConsumer,
                enable_auto_commit=False,  # a reader's position is kept with its copy, so there is no group
                auto_offset_reset="none",
                allow_auto_create_topics=False,
                max_partition_fetch_bytes=FETCH_BYTES,
                fetch_max_wait_ms=100,  # a waiting fetch holds up the next request on its connection
                metrics_enabled=False,
            )
            self._consumer.assign([self._partition])
            if not self._consumer.partitions_for_topic(self.name):
                self.close()
                raise Unavailable(
                    f"There is no {self.label} that this user may see. The relay creates it; "
                    "if it has another name, set COUNTERFOIL_KAFKA_TOPIC."
                )
        return self._consumer

    def _open(self, kind: Any, **options: Any) -> Any:
        """A client that fails to connect leaves its thread running, so its network layer is caught to be closed."""
        made = []

        def network(**configuration: Any) -> Any:
            made.append(kind.DEFAULT_CONFIG["kafka_client"](**configuration))
            return made[-1]

        try:
            return kind(**self._options(), **options, kafka_client=network)
        except BaseException:
            for layer in made:
                layer.close()
            raise

    def _options(self) -> dict[str, Any]:
        waits = dict.fromkeys(("bootstrap_timeout_ms", "request_timeout_ms"), ANSWER_SECONDS * 1_000)
        return self._settings.client_options() | waits | {"client_id": "counterfoil", "reconnect_backoff_max_ms": 1_000}

    @contextmanager
    def _failing(self) -> Iterator[None]:
        _complaints.cause = ""
        try:
            yield
        except (KafkaError, OSError) as error:
            cause = re.sub(r"^(\[Error \d+] )?(\w+Error: )+", "", _complaints.cause or str(error)).rstrip(".")
            if "disconnected" in cause:
                cause += ". If it is up, check COUNTERFOIL_KAFKA_SECURITY, and the username and password"
            self.close()
            raise Unavailable(f"Kafka at {self._settings.brokers} cannot be used: {cause}.") from error
