"""Reads or writes one CloudEvent. Usage: peer.py BROKERS TOPIC read MODE | write MODE EVENT"""

import json
import sys

from cloudevents.core.bindings import kafka
from cloudevents.core.formats.json import JSONFormat
from confluent_kafka import Consumer, Producer

PATIENCE_SECONDS = 60


def read(brokers: str, topic: str, mode: str) -> None:
    consumer = Consumer({"bootstrap.servers": brokers, "group.id": f"{topic}.python", "auto.offset.reset": "earliest"})
    consumer.subscribe([topic])
    record = consumer.poll(PATIENCE_SECONDS)
    consumer.close()
    if record is None or record.error():
        sys.exit("no record came")
    headers = {name: value for name, value in dict(record.headers() or []).items() if isinstance(value, bytes)}
    decode = kafka.from_binary_event if mode == "binary" else kafka.from_structured_event
    event = decode(kafka.KafkaMessage(headers, record.key(), record.value() or b""))
    print(json.dumps({"key": (record.key() or b"").decode(), "event": json.loads(JSONFormat().write(event))}))


def write(brokers: str, topic: str, mode: str, event: str) -> None:
    encode = kafka.to_binary_event if mode == "binary" else kafka.to_structured_event
    message = encode(JSONFormat().read(None, event))
    producer = Producer({"bootstrap.servers": brokers})
    producer.produce(topic, message.value, message.key, headers=list(message.headers.items()))
    if producer.flush(PATIENCE_SECONDS):
        sys.exit("the record was not confirmed")


if __name__ == "__main__":
    match sys.argv[1:]:
        case [brokers, topic, "read", mode]:
            read(brokers, topic, mode)
        case [brokers, topic, "write", mode, event]:
            write(brokers, topic, mode, event)
        case _:
            sys.exit(__doc__)
