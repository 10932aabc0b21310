"""The log as a Kafka topic. ``settings`` and ``report`` do not import the client, which is slow to load."""
