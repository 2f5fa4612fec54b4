import asyncio
import socket
import uuid

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from churnwatch.local_broker import HOST, BrokerError, LocalBroker, missing_tools
from tests.secure_broker import secure_broker

PATIENCE_S = 60


def new_topic(address):
    name = f"test-{uuid.uuid4()}"
    admin = AdminClient({"bootstrap.servers": address})
    admin.create_topics([NewTopic(name, 1)])[name].result(PATIENCE_S)
    return name


def send(client, topic, value):
    producer = Producer(client)
    producer.produce(topic, value)
    assert producer.flush(PATIENCE_S) == 0


def read(client, topic, count):
    with Consumer({**client, "group.id": topic, "enable.auto.commit": False}) as consumer:
        consumer.assign([TopicPartition(topic, 0, 0)])
        return [message.value() for message in consumer.consume(count, PATIENCE_S)]


def test_only_committed_transactions_are_read(broker):
    client, topic = {"bootstrap.servers": broker}, new_topic(broker)
    producer = Producer({**client, "transactional.id": topic})
    producer.init_transactions(PATIENCE_S)
    for value, finish in ((b"dropped", producer.abort_transaction), (b"kept", producer.commit_transaction)):
        producer.begin_transaction()
        producer.produce(topic, value)
        producer.flush(PATIENCE_S)
        finish(PATIENCE_S)
    assert read(client, topic, 1) == [b"kept"]


def test_round_trip_through_a_group_with_the_client_that_faust_uses(broker):
    async def round_trip(topic):
        async with AIOKafkaProducer(bootstrap_servers=broker) as producer:
            await producer.send_and_wait(topic, b"hello")
        async with AIOKafkaConsumer(
            topic, bootstrap_servers=broker, group_id=topic, auto_offset_reset="earliest"
        ) as consumer:
            return (await asyncio.wait_for(consumer.getone(), PATIENCE_S)).value

    assert asyncio.run(round_trip(new_topic(broker))) == b"hello"


def test_records_outlive_a_crash_and_no_topic_creates_itself(kafka_tools, tmp_path):
    with LocalBroker(tmp_path / "данные с пробелом") as local:
        client, topic = {"bootstrap.servers": local.address}, new_topic(local.address)
        send(client, topic, b"before")
        local.kill()
        assert local.pid is None
        local.start()
        send(client, topic, b"after")
        assert read(client, topic, 2) == [b"before", b"after"]
        error = Producer(client).list_topics("absent", PATIENCE_S).topics["absent"].error
        assert error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART
    assert local.pid is None


def test_secure_listeners_take_the_password_and_no_other(kafka_tools, tmp_path):
    with secure_broker(tmp_path) as secure:
        topic = new_topic(secure.plaintext)
        tls = {"bootstrap.servers": secure.ssl, "security.protocol": "SSL", "ssl.ca.location": secure.ca_file}
        send(tls, topic, b"secret")
        sasl = tls | {
            "bootstrap.servers": secure.sasl_ssl,
            "security.protocol": "SASL_SSL",
            "sasl.username": secure.user,
            "sasl.password": secure.password,
        }
        for mechanism in ("PLAIN", "SCRAM-SHA-512"):
            client = sasl | {"sasl.mechanism": mechanism}
            assert read(client, topic, 1) == [b"secret"]
            with pytest.raises(KafkaException):
                Producer(client | {"sasl.password": "mistyped"}).list_topics(timeout=1)


def test_a_taken_port_is_named(kafka_tools, tmp_path):
    with socket.create_server((HOST, 0)) as taken:
        local = LocalBroker(tmp_path, taken.getsockname()[1])
        with pytest.raises(BrokerError, match=f"cannot listen on {local.address}"):
            local.start()


def test_a_wrong_setting_is_named(kafka_tools, tmp_path):
    with pytest.raises(BrokerError, match=r"num\.partitions"):
        LocalBroker(tmp_path, properties={"num.partitions": "many"}).start()


def test_missing_tools_are_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert missing_tools() == ["java", "mvn"]
    with pytest.raises(BrokerError, match="needs java and mvn: install"):
        LocalBroker(tmp_path).start()
