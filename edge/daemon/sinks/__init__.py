"""The daemon's outputs: the socket, the event store, MQTT, CAN, the hook and the metrics."""
