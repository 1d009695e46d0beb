"""Kafka and Redis Streams."""
