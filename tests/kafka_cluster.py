"""A mock Kafka cluster as a fixture, and messages for it."""

import json
from contextlib import closing

import pytest

from benchmarks.mock_kafka import Cluster
from streamcombine.connectors import kafka_source
from tests.support import need

FETCH, LIST_OFFSETS, OFFSET_COMMIT, FIND_COORDINATOR = 1, 2, 8, 10  # the protocol's numbers for its requests


@pytest.fixture
def cluster():
    need("confluent_kafka")
    with closing(Cluster()) as cluster:
        cluster.create("in")
        cluster.create("out")
        yield cluster


def numbers(*span):
    return [str(number) for number in range(*span)]


def events(*triples):
    return [json.dumps({"k": key, "v": value, "t": at}) for key, value, at in triples]


def source_of(cluster, topics="in", config=None, **options):
    config = cluster.config | {"fetch.wait.max.ms": 20} | (config or {})
    return kafka_source(topics, servers=cluster.servers, config=config, **options)
