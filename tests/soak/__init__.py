"""Seeded faults against two servers, Postgres, Kafka and a mirror. docs/concepts/faults.md describes them."""
