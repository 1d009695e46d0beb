"""librdkafka's mock cluster on loopback, through its C interface, which can also take a broker down."""

import ctypes
from ctypes import c_char_p, c_int, c_size_t, c_void_p

from tests.support import PATIENCE_SECONDS, need

# Clients would otherwise offer their metrics to the broker, and back off for long.
CONFIG = {"enable.metrics.push": False, "reconnect.backoff.max.ms": 100}


class Cluster:
    def __init__(self):
        self.kafka = need("confluent_kafka")
        self._library = ctypes.CDLL(self.kafka.cimpl.__file__)
        settings = self._call("conf_new", c_void_p)
        self._call("conf_set", c_int, settings, b"log_level", b"0", None, c_size_t(0))
        self._owner = self._call("new", c_void_p, 0, settings, None, c_size_t(0))
        self._cluster = self._call("mock_cluster_new", c_void_p, self._owner, 1)
        self.servers = self._call("mock_cluster_bootstraps", c_char_p, self._cluster).decode()
        self._producer = self.kafka.Producer({"bootstrap.servers": self.servers, "log_level": 0, **CONFIG})

    def _call(self, name, returns, *arguments):
        function = getattr(self._library, f"rd_kafka_{name}")
        function.restype = returns
        result = function(*arguments)
        return c_void_p(result) if returns is c_void_p else result

    def _command(self, name, *arguments):
        assert self._call(f"mock_{name}", c_int, self._cluster, *arguments) == 0

    def create(self, topic, partitions=1):
        self._command("topic_create", topic.encode(), partitions, 1)

    def send(self, topic, values, partition=0, **details):
        for value in values:
            self._producer.produce(topic, value, partition=partition, **details)
        assert self._producer.flush(PATIENCE_SECONDS) == 0

    def go_down(self):
        self._command("broker_set_down", -1)

    def come_up(self):
        self._command("broker_set_up", -1)

    def close(self):
        del self._producer
        self._call("mock_cluster_destroy", None, self._cluster)
        self._call("destroy", None, self._owner)
