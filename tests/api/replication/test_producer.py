"""The relay's producer, against a real broker."""

import threading
from contextlib import closing

import psutil
import pytest
from kafka.errors import KafkaConnectionError
from kafka.net import KafkaConnectionManager
from kafka.protocol.producer import ProduceRequest

from counterfoil.ledger.errors import Unavailable
from counterfoil.ledger.replicate.kafka.batches import sized, varint
from counterfoil.ledger.replicate.kafka.settings import KafkaSettings
from counterfoil.ledger.replicate.kafka.topic import Topic


def records(*values):
    return [sized(b"key", value) + varint(0) for value in values]


@pytest.fixture
def topic(kafka):
    kafka.create(**{"max.message.bytes": "70000"})
    with closing(Topic(KafkaSettings(kafka.address, kafka.env["COUNTERFOIL_KAFKA_TOPIC"]), "unused")) as opened:
        yield opened


def test_a_batch_whose_answer_is_lost_is_sent_again_and_stored_once(topic, kafka, monkeypatch):
    send, losses = KafkaConnectionManager.send, [KafkaConnectionError("lost")] * 2

    def losing(connections, request, *arguments, **named):
        sent = send(connections, request, *arguments, **named)
        if not (isinstance(request, ProduceRequest) and losses):
            return sent
        lost = type(sent)()
        sent.add_both(lambda _: lost.failure(losses.pop()))
        return lost

    assert topic.publish(records(b"a")) == 0
    monkeypatch.setattr(KafkaConnectionManager, "send", losing)
    assert topic.publish(records(b"b", b"c")) == 1
    assert topic.publish(records(b"d")) == 3
    assert not losses
    assert [one.value for one in kafka.records()] == [b"a", b"b", b"c", b"d"]


def test_a_refused_batch_is_an_error_that_stores_nothing_and_leaves_nothing_open(topic, kafka):
    before = threading.active_count(), psutil.Process().num_fds()
    with pytest.raises(Unavailable, match="cannot be used"):
        topic.publish(records(b"a", b"x" * 80_000))
    assert threading.active_count() <= before[0]
    assert psutil.Process().num_fds() <= before[1]
    assert topic.publish(records(b"b")) == 0
    assert [one.value for one in kafka.records()] == [b"b"]
