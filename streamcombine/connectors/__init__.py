"""Sources and sinks for files and outside systems. Each imports its extra only when it is used."""

from streamcombine.connectors.brokers.kafka_sink import kafka_sink
from streamcombine.connectors.brokers.kafka_source import kafka_source
from streamcombine.connectors.brokers.redis import redis_source
from streamcombine.connectors.databases.postgres import postgres_sink
from streamcombine.connectors.databases.sqlite import sqlite_sink
from streamcombine.connectors.files.csv.sink import csv_sink
from streamcombine.connectors.files.csv.source import read_csv
from streamcombine.connectors.files.jsonl.sink import jsonl_sink
from streamcombine.connectors.files.jsonl.source import read_jsonl
from streamcombine.connectors.files.logs.source import read_log
from streamcombine.connectors.files.parquet.sink import parquet_sink
from streamcombine.connectors.files.parquet.source import read_parquet
from streamcombine.connectors.prometheus import prometheus_collector
from streamcombine.connectors.spark import spark_combine

__all__ = [
    "csv_sink",
    "jsonl_sink",
    "kafka_sink",
    "kafka_source",
    "parquet_sink",
    "postgres_sink",
    "prometheus_collector",
    "read_csv",
    "read_jsonl",
    "read_log",
    "read_parquet",
    "redis_source",
    "spark_combine",
    "sqlite_sink",
]
