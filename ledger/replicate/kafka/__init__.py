"""The log as a Kafka topic. Only ``topic`` imports the client, which is slow to load."""
