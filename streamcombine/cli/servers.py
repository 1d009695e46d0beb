"""Brokers and databases, as the command names them: by URL, with secrets from the environment or a file."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, cast
from urllib.parse import SplitResult, parse_qsl, unquote, urlencode, urlsplit

from streamcombine import connectors
from streamcombine.cli.flags import Flags
from streamcombine.errors import OptionError
from streamcombine.model.protocols import Sink, Source
from streamcombine.plan.sources import merge

KAFKA, REDIS, POSTGRES = ("kafka://",), ("redis://", "rediss://"), ("postgresql://", "postgres://")
_FOR_FILES = "input_format pattern columns watch time_format delimiter decimal null number absent"


def check_scheme(address: str) -> None:
    """Refuse a near miss, before a message about a missing file can show its password."""
    is_meant = re.match(r"(kafka|redis|postgres)[a-z0-9+]*:/", address, re.IGNORECASE)
    if is_meant and not address.startswith(KAFKA + REDIS + POSTGRES):
        raise OptionError(
            "an address begins with kafka://, redis://, rediss:// or postgresql://; "
            "for Kafka's TLS, end it with ?security.protocol=SSL"
        )


def settings_of(server: str) -> dict[str, str]:
    """STREAMCOMBINE_KAFKA_SASL_PASSWORD gives `sasl_password`; with _FILE after it, a file's text does."""
    prefix, settings = f"STREAMCOMBINE_{server}_", {}
    for variable, value in sorted(os.environ.items()):
        if variable.startswith(prefix):
            if variable.endswith("_FILE"):
                try:
                    value = Path(value).read_text(encoding="utf-8-sig").rstrip("\n")
                except (OSError, UnicodeError) as error:
                    reason = getattr(error, "strerror", "it is not UTF-8")
                    raise OptionError(f"cannot read the file that {variable} names: {reason}") from None
            settings[variable.removeprefix(prefix).removesuffix("_FILE").lower()] = value
    return settings


def _parts(url: str) -> SplitResult:
    try:
        return urlsplit(url)
    except ValueError:  # its message may quote a password
        raise OptionError(f"the {url.partition(':')[0]}:// address is no URL") from None


def _kafka_arguments(url: str) -> tuple[list[str], dict[str, Any]]:
    """The topics, and the keyword arguments that a source and a sink share."""
    parts = _parts(url)
    if "@" in parts.netloc + parts.path + parts.query.partition("=")[0] + parts.fragment:
        raise OptionError(
            "a kafka:// address holds no login; set STREAMCOMBINE_KAFKA_SASL_USERNAME and "
            "STREAMCOMBINE_KAFKA_SASL_PASSWORD"
        )
    topics = unquote(parts.path).strip("/").split(",")
    if parts.fragment or not (parts.netloc and all(topics)):
        raise OptionError("write a Kafka topic as kafka://HOST:PORT/TOPIC, and any # in it as %23")
    config = {name.replace("_", "."): value for name, value in settings_of("KAFKA").items()}
    return topics, {"servers": parts.netloc, "config": config | dict(parse_qsl(parts.query))}


def _topics(urls: Iterable[str]) -> set[tuple[str, str]]:
    named = (_kafka_arguments(url) for url in urls if url.startswith(KAFKA))
    return {(arguments["servers"], topic) for topics, arguments in named for topic in topics}


def _source(url: str, flags: Flags) -> Source:
    options: dict[str, Any] = {
        "start": flags.start or "earliest",
        "follow": flags.follow or flags.incremental,
    }
    if url.startswith(KAFKA):
        topics, arguments = _kafka_arguments(url)
        return connectors.kafka_source(topics, group=flags.group, **arguments, **options)
    query = parse_qsl((parts := _parts(url)).query)
    if not (streams := [value for name, value in query if name == "stream"]):
        raise OptionError("write a Redis stream as redis://HOST:PORT/DB?stream=NAME")
    url = parts._replace(query=urlencode([pair for pair in query if pair[0] != "stream"])).geturl()
    return connectors.redis_source(streams, url=url, config=settings_of("REDIS"), **options)


class Brokers:
    """The topics and streams of a command. It answers what the command asks of MixedFiles."""

    def __init__(self, flags: Flags) -> None:
        if not all(url.startswith(KAFKA + REDIS) for url in flags.files):
            raise OptionError("one command reads either brokers or files, not both")
        if flag := flags.first_given(*_FOR_FILES.split()):
            instead = "; to go on reading, write --follow" if flag == "--watch" else ""
            raise OptionError(f"{flag} describes files, and a broker is none{instead}")
        if flags.group is not None and not any(url.startswith(KAFKA) for url in flags.files):
            raise OptionError("--group names a consumer group of Kafka; leave it out")
        if flags.start == "latest" and not (flags.follow or flags.incremental):
            raise OptionError("--start latest skips all that is there, so it needs --follow or --incremental")
        if _topics([flags.output or ""]) & _topics(flags.files):
            raise OptionError("--output is also an input, so the command would read its own results")
        sources = [_source(url, flags) for url in dict.fromkeys(flags.files)]
        self.source = sources[0] if len(sources) == 1 else merge(*sources)
        self.finite, self.is_live = sources[0].finite, flags.follow and not flags.incremental

    def progress(self) -> tuple[int, int | None]:
        return 0, None

    def unfinished_lines(self) -> list[str]:
        return []


def server_sink(url: str, flags: Flags) -> Sink:
    refused = ["format", "partition_by", *(["table", "if_exists", "upsert"] if url.startswith(KAFKA) else [])]
    if flag := flags.first_given(*refused):
        raise OptionError(f"{flag} does not go with a {url.partition(':')[0]}:// output")
    if url.startswith(POSTGRES):
        return connectors.postgres_sink(
            url,
            "results" if flags.table is None else flags.table,
            upsert=flags.upsert,
            if_exists=cast(Any, flags.if_exists),
            config=settings_of("POSTGRES"),
        )
    (topic, *others), arguments = _kafka_arguments(url)
    if others:
        raise OptionError("--output takes one Kafka topic")
    return connectors.kafka_sink(topic, **arguments)
