"""Seeded faults against two servers, Postgres, Kafka and a mirror. docs/measurements/faults.md has more."""
