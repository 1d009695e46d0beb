"""Connecting to Kafka through confluent-kafka, and telling transient errors from permanent ones."""

import logging
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from streamcombine.connectors.brokers import arguments
from streamcombine.connectors.brokers.arguments import WAIT_SECONDS
from streamcombine.connectors.options import checked_config, without_secrets
from streamcombine.errors import ConnectorError, OptionError
from streamcombine.extras import require

T = TypeVar("T")

log = logging.getLogger("streamcombine.kafka")

_CONNECT_SECONDS = 15.0

# The client's own errors have names that begin with an underscore.
_NO_CONNECTION = {"_ALL_BROKERS_DOWN", "_RESOLVE", "_TIMED_OUT", "_TIMED_OUT_QUEUE", "_TRANSPORT"}
_PERMANENT_REFUSALS = {
    "CLUSTER_AUTHORIZATION_FAILED",
    "INVALID_REQUEST",
    "MSG_SIZE_TOO_LARGE",
    "POLICY_VIOLATION",
    "SASL_AUTHENTICATION_FAILED",
    "TOPIC_AUTHORIZATION_FAILED",
    "TOPIC_EXCEPTION",
    "UNKNOWN_TOPIC_OR_PART",
    "UNSUPPORTED_COMPRESSION_TYPE",
    "UNSUPPORTED_FOR_MESSAGE_FORMAT",
    "UNSUPPORTED_VERSION",
}


def library() -> Any:
    return require("confluent_kafka", "kafka", "Kafka")


def client_settings(
    servers: str | Iterable[str], config: Mapping[str, Any] | None, reserved: Mapping[str, str]
) -> dict[str, Any]:
    library()
    servers = list(servers) if isinstance(servers, Iterable) and not isinstance(servers, str) else servers
    if "@" in str(servers):
        raise OptionError("servers must hold no login; put sasl.username and sasl.password in config=")
    addresses = ",".join(arguments.checked_names("servers", servers))
    if any(not address.strip().partition(":")[0] for address in addresses.split(",")):
        raise OptionError(f'each of servers must name its host, as in "host:9092"; got {addresses!r:.200}')
    settings = checked_config(config, {"bootstrap.servers": "pass servers=", **reserved})
    return settings | {"bootstrap.servers": addresses}


def is_transient(error: Any) -> bool:
    """Whether asking again can succeed. `error.retriable()` is set only for a transactional producer.

    After a broker's error the client fetches the same offset again. After one of its own, such as a
    failed checksum, it may skip messages, so of those only a lost connection is waited out.
    """
    if error.name().startswith("_"):
        return error.name() in _NO_CONNECTION
    return not error.fatal() and error.name() not in _PERMANENT_REFUSALS


class KafkaConnection:
    """A consumer or producer that logs through `logging`, and can say why it failed to connect."""

    def __init__(self, kind: Any, settings: dict[str, Any]) -> None:
        self._settings = settings
        # The callback must not hold `self`: the cycle would keep a producer's threads alive.
        self._troubles = troubles = list[str]()

        def on_error(error: Any) -> None:
            if error.code() != error._ALL_BROKERS_DOWN:
                troubles[:] = [error.str()]
            if "error_cb" in settings:
                settings["error_cb"](error)

        try:
            self.client = kind({"logger": log} | settings | {"error_cb": on_error})
        except library().KafkaException as error:
            reason = without_secrets(error.args[0].str(), settings)
            raise OptionError(f"Kafka's client refuses config=: {reason}") from None
        self.client.poll(0)  # older clients call `oauth_cb` only when polled

    def ask(self, purpose: str, request: Callable[[float], T]) -> T:
        """Repeats `request(seconds_left)` after transient errors, for up to `_CONNECT_SECONDS`."""
        deadline, refusal = time.monotonic() + _CONNECT_SECONDS, None
        while (seconds := deadline - time.monotonic()) > 0:
            try:
                return request(seconds)
            except library().KafkaException as failure:
                error = failure.args[0]
            if error.name() not in _NO_CONNECTION:
                refusal = error
            if not is_transient(error):
                break
            time.sleep(WAIT_SECONDS)
        if refusal is not None:
            raise ConnectorError(f"cannot {purpose}: {refusal.str()}")
        self.client.poll(0)  # delivers the reasons to `on_error`
        reason = without_secrets(self._troubles[-1] if self._troubles else error.str(), self._settings)
        raise ConnectorError(f"cannot reach Kafka at {self._settings['bootstrap.servers']}: {reason}")
