"""An idempotent producer of whole batches to one partition, over kafka-python's connections and protocol classes."""

import time
from collections.abc import Sequence
from typing import Any

from kafka import TopicPartition
from kafka.errors import KafkaError, LeaderNotAvailableError, RetriableError, for_code
from kafka.net import KafkaConnectionManager, NetworkSelector
from kafka.protocol.producer import InitProducerIdRequest, ProduceRequest

from counterfoil.ledger.replicate.kafka.batches import Record, Sender, pack

ALL_REPLICAS = -1  # acks
RETRY_SECONDS = 0.1


class Producer:
    """One batch is in flight at a time. After an error, close it: the broker may or may not have the batch."""

    def __init__(self, partition: TopicPartition, delivery_seconds: float, **options: Any) -> None:
        self._partition, self._delivery_seconds = partition, delivery_seconds
        self._answer_ms = options["request_timeout_ms"]
        self._network = NetworkSelector(**options)
        self._connections = KafkaConnectionManager(self._network, **options)
        self._connections.cluster.config["allow_auto_create_topics"] = False
        self._sender: Sender | None = None
        self._network.start()

    def send(self, records: Sequence[Record]) -> int:
        """The first one's offset, once every replica that is in step has them all."""
        deadline, time_ms = time.monotonic() + self._delivery_seconds, time.time_ns() // 10**6
        while True:
            try:
                self._sender = self._sender or self._enrol()
                offset = self._produce(pack(records, self._sender, time_ms))
            except RetriableError:
                if time.monotonic() + self._answer_ms / 1_000 >= deadline:
                    raise
                self._connections.cluster.request_update()  # the leader may have moved
                time.sleep(RETRY_SECONDS)
            else:
                self._sender = self._sender.after(len(records))
                return offset

    def close(self) -> None:
        self._network.stop()
        self._connections.close()
        self._network.close()

    def _enrol(self) -> Sender:
        self._connections.bootstrap(self._answer_ms, refresh=False)
        self._wait(self._connections.cluster.add_topic, self._partition.topic)
        request = InitProducerIdRequest(
            transactional_id=None, transaction_timeout_ms=0, producer_id=-1, producer_epoch=-1, max_version=4
        )
        answer = _unless_refused(self._ask_leader(request))
        return Sender(answer.producer_id, answer.producer_epoch, 0)

    def _produce(self, batch: bytes) -> int:
        data = ProduceRequest.TopicProduceData.PartitionProduceData(index=self._partition.partition, records=batch)
        request = ProduceRequest(
            transactional_id=None,
            acks=ALL_REPLICAS,
            timeout_ms=self._answer_ms,
            topic_data=[ProduceRequest.TopicProduceData(name=self._partition.topic, partition_data=[data])],
            min_version=3,  # the first with this kind of batch
            max_version=9,
        )
        return int(_unless_refused(self._ask_leader(request).responses[0].partition_responses[0]).base_offset)

    def _ask_leader(self, request: Any) -> Any:
        if (leader := self._connections.cluster.leader_for_partition(self._partition)) in (None, -1):
            raise LeaderNotAvailableError(self._partition.topic)
        return self._wait(self._connections.send, request, leader)

    def _wait(self, start: Any, *arguments: Any) -> Any:
        """Both starts and awaits it on the network's thread, which alone may touch a connection."""

        async def bounded() -> Any:
            return await self._connections.wait_for(start(*arguments), self._answer_ms)

        return self._connections.run(bounded)


def _unless_refused(answer: Any) -> Any:
    if answer.error_code:
        error: KafkaError = for_code(answer.error_code)(getattr(answer, "error_message", None) or "")
        raise error
    return answer
