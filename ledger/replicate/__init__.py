"""Copies of a log: Kafka, replicas and witnesses."""
