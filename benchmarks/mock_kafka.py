"""librdkafka's mock cluster on loopback, through its C interface, which can also inject faults."""

import ctypes
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from importlib import import_module

_FLUSH_SECONDS = 30


class Cluster:
    def __init__(self):
        self.kafka = import_module("confluent_kafka")
        # Clients would otherwise back off for long, and from 2.5 on offer their metrics to the broker.
        self.config = {"reconnect.backoff.max.ms": 100}
        if self.kafka.libversion()[1] >= 0x02050000:
            self.config["enable.metrics.push"] = False
        self._library = ctypes.CDLL(self.kafka.cimpl.__file__)
        settings = self._call("conf_new", c_void_p)
        self._call("conf_set", c_int, settings, b"log_level", b"0", None, c_size_t(0))
        self._owner = self._call("new", c_void_p, 0, settings, None, c_size_t(0))
        self._cluster = self._call("mock_cluster_new", c_void_p, self._owner, 1)
        self.servers = self._call("mock_cluster_bootstraps", c_char_p, self._cluster).decode()
        self._producer = self.kafka.Producer(
            {"bootstrap.servers": self.servers, "log_level": 0, **self.config}
        )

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
        assert self._producer.flush(_FLUSH_SECONDS) == 0

    def fail(self, request, *errors):
        """The next requests of one kind get these errors, by name. None lets a request through."""
        codes = [getattr(self.kafka.KafkaError, error or "NO_ERROR") for error in errors]
        array = (c_int * len(codes))(*codes)
        self._call(
            "mock_push_request_errors_array", None, self._cluster, request, c_size_t(len(codes)), array
        )

    def set_error(self, topic, error):
        code = getattr(self.kafka.KafkaError, error or "NO_ERROR")
        self._call("mock_topic_set_error", None, self._cluster, topic.encode(), code)

    def forbid(self, topic):
        # A real broker lists no partitions beside a topic's error, and client 2.4 crashes on any.
        self.create(topic, partitions=0)
        self.set_error(topic, "TOPIC_AUTHORIZATION_FAILED")

    def go_down(self):
        self._command("broker_set_down", -1)

    def come_up(self):
        self._command("broker_set_up", -1)

    def close(self):
        del self._producer
        self._call("mock_cluster_destroy", None, self._cluster)
        self._call("destroy", None, self._owner)
