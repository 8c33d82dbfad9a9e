INSERT INTO messaging_queues (topic, subscriber, instance) VALUES
    ('orders', 'test.a', '');
INSERT INTO messaging_segments (stored, lane, messages, weight, largest, topic, body) VALUES
    (4102444800000000, 16, 3, 200, 100, 'orders', {0103000000030f000130052f746573740474657374106170706c69636174696f6e2f6a736f6e000000000000000000000000027b7d03010e0131000000000000000000000000027b7d03010e0132000000000000000000000000027b7d}),
    (4102444800000000, 16, 1, 200, 100, '', {0101000000030f000131052f746573740474657374106170706c69636174696f6e2f6a736f6e000000000000000000000000027b7d}),
    (4102444800000000, 7, 1, 200, 100, 'orders', {0101000000031f000133052f746573740474657374106170706c69636174696f6e2f6a736f6e0133000000000000000000000000027b7d});
INSERT INTO messaging_deliveries (segment, queue, place, messages, lane, weight, largest, stored, due, failures) VALUES
    (1, 1, 2, 1, 16, 200, 100, 1, 0, 0),
    (2, 1, 0, 1, 17, 200, 100, 1, 0, 1),
    (3, 1, 0, 1, 7, 200, 100, 1, 0, 0);
INSERT INTO messaging_scheduled (due, destination, source, message_id, body) VALUES
    (1, 'queue/orders/test.a', '/test', '4', {0101000000030f000134052f746573740474657374106170706c69636174696f6e2f6a736f6e000000000000000000000000027b7d});
INSERT INTO messaging_dead_letters (queue, died, failures, crashes, solo_crashes, cause, detail, message_id, message_type, body) VALUES
    (1, 1, 1, 0, 0, 'failed', 'no stock', '0', 'test', {0101000000030f000130052f746573740474657374106170706c69636174696f6e2f6a736f6e000000000000000000000000027b7d});
