"""The command between brokers, databases and Parquet folders."""

import json
import signal
import time
from pathlib import Path

import pytest

from streamcombine.connectors import kafka_source
from streamcombine.model.protocols import Needs
from tests.command import command, json_rows, started
from tests.connector_support import query, read_all
from tests.kafka_cluster import events
from tests.servers import run_sql
from tests.support import PATIENCE_SECONDS, need

pytestmark = pytest.mark.once


@pytest.fixture(autouse=True)
def in_own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def topic(cluster, name):
    return f"kafka://{cluster.servers}/{name}?" + "&".join(f"{k}={v}" for k, v in cluster.config.items())


async def test_from_kafka_to_kafka(cluster):
    cluster.send("in", events(("a", 1, 0), ("a", 2, 1), ("b", 5, 2)))
    command(
        f"run '{topic(cluster, 'in')}' -k k -a sum:v --sort sum_v:desc --limit 1 -o '{topic(cluster, 'out')}'"
    )
    options = {"servers": cluster.servers, "config": cluster.config, "follow": False}
    (split,) = await kafka_source("out", decode=lambda m: (m.key(), json.loads(m.value())), **options).splits(
        Needs()
    )
    assert read_all(split) == [(b"b", {"k": "b", "sum_v": 5})]


def test_from_kafka_to_a_live_table_through_a_stop(cluster, postgres):
    arguments = (
        f"run '{topic(cluster, 'in')}' -f -k k -a sum:v --group lag --checkpoint state -o '{postgres}'"
    )
    for total in (1, 2):
        cluster.send("in", events(("a", 1, 0)))
        with started(f"{arguments} --table live --upsert --emit-every 20ms") as process:
            deadline = time.monotonic() + PATIENCE_SECONDS
            while run_sql(postgres, "SELECT to_regclass('live')") == [(None,)] or (
                run_sql(postgres, "SELECT * FROM live") != [("a", total, False)]
            ):
                assert time.monotonic() < deadline and process.poll() is None, process.stderr.read()
                time.sleep(0.02)
            process.send_signal(signal.SIGTERM)
            assert process.wait(PATIENCE_SECONDS) == 0


def test_from_redis_with_passwords_that_reach_no_message_or_checkpoint(redis_server, postgres, monkeypatch):
    redis_server.client.xadd("orders", {"shop": "007", "cents": 250})
    redis_server.client.config_set("requirepass", "hunter2")
    run_sql(postgres, "CREATE ROLE from_redis SUPERUSER LOGIN PASSWORD 'hunter2'")
    output = postgres.replace("admin", "from_redis")
    arguments = (
        f"run '{redis_server.url}/0?stream=orders' -k shop -a sum:cents --checkpoint state -o '{output}'"
    )
    said = ""
    for server in ("REDIS", "POSTGRES"):
        monkeypatch.setenv(f"STREAMCOMBINE_{server}_PASSWORD", "hunter3")
        said += command(arguments, status=1).stderr
        monkeypatch.delenv(f"STREAMCOMBINE_{server}_PASSWORD")
        monkeypatch.setenv(f"STREAMCOMBINE_{server}_PASSWORD_FILE", "secret")
        Path("secret").write_bytes(b"hunter2\r\n")
    assert "Redis stream 'orders'" in said and "password authentication failed" in said
    said += command(arguments).stderr + command("inspect state").stdout
    assert run_sql(postgres, "SELECT * FROM results") == [("007", 250)]
    assert "hunter" not in said
    assert not any(b"hunter" in path.read_bytes() for path in Path("state").iterdir())


def test_each_incremental_run_updates_a_total_with_no_key(redis_server):
    for total in (1, 2):
        redis_server.client.xadd("s", {"n": 1})
        command(f"run '{redis_server.url}?stream=s' --incremental --checkpoint state -o live.db --upsert")
        assert query("live.db", "SELECT count FROM results") == [(total,)]


def test_parquet_folders():
    need("pyarrow")
    Path("in.csv").write_text("shop,at\nnorth,2024-01-05T10:00\nnorth,2024-01-06T10:00\n")
    command("run in.csv -k shop --time at --window 1h -o out --partition-by day")
    found = json_rows(command("run out -k day -a sum:count").stdout)
    assert found == [{"day": f"2024-01-0{day}", "sum_count": 1} for day in (5, 6)]


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("kafka://127.0.0.1:1", "kafka://HOST:PORT/TOPIC"),
        ("kafka://ann:hunter2/x@127.0.0.1:1/in", "STREAMCOMBINE_KAFKA_SASL_PASSWORD"),
        ("redis://:hunter2@127.0.0.1:1/0", "?stream=NAME"),
        ("redis://:hunter2@127.0.0.1:1/0?stream=s in.csv", "either brokers or files"),
        ("redis://:hunter2@127.0.0.1:1/0?stream=s --watch", "--follow"),
        ("postgresql://ann:hunter2@127.0.0.1:1/shop", "not read"),
        ("kafka:/ann:hunter2@127.0.0.1:1/in", "begins with kafka://"),
        ("kafka://127.0.0.1:1/in,out -o kafka://127.0.0.1:1/out", "its own results"),
        ("kafka://127.0.0.1:1/in --start latest", "--follow"),
        ("in.csv -o 'host=127.0.0.1 password=hunter2'", "postgresql://"),
        ("in.csv --group lag", "for a broker"),
        ("in.csv --upsert", "--output"),
        ("in.csv -o out.csv --upsert", "database"),
        ("in.csv -o out.db --emit-every 1s", "--upsert"),
        ("in.csv -o out.db --upsert --limit 3", "your query"),
        ("in.csv -o mysql://ann:hunter2@127.0.0.1:1/shop", "--partition-by"),
        ("in.csv -o kafka://127.0.0.1:1/out --table t", "does not go with"),
    ],
)
@pytest.mark.slow
def test_mistakes_are_refused_before_any_connection(arguments, advice):
    Path("in.csv").write_text("k\na\n")
    said = command(f"run {arguments}", status=2).stderr
    assert advice in said and "hunter2" not in said
