"""A producer and a consumer written with `cloudevents` and `pika` alone.

    peer.py publish URL EXCHANGE
    peer.py consume URL QUEUE COUNT
"""

import json
import sys
from datetime import UTC, datetime

import pika
from cloudevents.core.bindings.rabbitmq import RabbitMQMessage, from_rabbitmq, to_binary, to_structured
from cloudevents.core.formats.json import JSONFormat
from cloudevents.core.v1.event import CloudEvent


def publish(url: str, exchange: str) -> None:
    """Sends one event in each content mode."""
    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        for number, encode in enumerate([to_binary, to_structured]):
            attributes = {
                "specversion": "1.0",
                "id": f"python-{number}",
                "source": "/python",
                "type": "com.example.job",
                "time": datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC),
                "subject": "naïve",
                "datacontenttype": "application/json",
                "region": "north",
            }
            message = encode(CloudEvent(attributes, {"number": number}), JSONFormat())
            properties = pika.BasicProperties(message.content_type, headers=message.headers, delivery_mode=2)
            channel.basic_publish(exchange, "any.key", message.body, properties, mandatory=True)


def consume(url: str, queue: str, count: int) -> None:
    """Prints each event as a line of JSON."""
    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        deliveries = connection.channel().consume(queue, auto_ack=True)
        for _, (_, properties, body) in zip(range(count), deliveries, strict=False):
            assert properties is not None and body is not None and isinstance(properties.content_type, str)
            message = RabbitMQMessage(properties.headers or {}, properties.content_type, body)
            event = from_rabbitmq(message, JSONFormat())
            seen = {**event.get_attributes(), "data": event.get_data(), "label": properties.content_type}
            print(json.dumps(seen, default=str))


def main() -> None:
    match sys.argv[1:]:
        case ["publish", url, exchange]:
            publish(url, exchange)
        case ["consume", url, queue, count]:
            consume(url, queue, int(count))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
