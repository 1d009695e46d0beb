"""The Redis Streams source, against a real server."""

import asyncio
import pickle
import socket
import threading
import traceback
from contextlib import closing
from itertools import islice
from types import SimpleNamespace

import pytest

import streamcombine as stc
from streamcombine.connectors import redis_source
from streamcombine.connectors.brokers import redis_cursor
from streamcombine.errors import ConnectorError, OptionError, RecordError
from streamcombine.model.protocols import Needs
from tests.connector_support import read_all, take
from tests.servers import RedisServer
from tests.support import doc_blocks, need, rows, run_example

pytestmark = pytest.mark.once


class Server(RedisServer):
    def add(self, *numbers):
        for number in numbers:
            self.client.xadd("s", {"n": number}, id=f"{number}-0")

    async def split(self, **options):
        (split,) = await redis_source("s", url=self.url, decode=number_of, **options).splits(Needs())
        return split


def number_of(entry_id, fields):
    assert entry_id == f"{int(fields[b'n'])}-0"
    return int(fields[b"n"])


@pytest.fixture
def server(tmp_path):
    server = Server(tmp_path)
    server.start()
    yield server
    server.stop()


@pytest.mark.parametrize("protocol", [2, 3])
async def test_every_position_replays_the_rest(server, monkeypatch, protocol):
    monkeypatch.setattr(redis_cursor, "_BATCH_ENTRIES", 4)
    server.add(*range(1, 11))
    split = pickle.loads(pickle.dumps(await server.split(follow=False, config={"protocol": protocol})))
    server.add(99)
    batches, seen = list(split.read(None)), 0
    assert [len(batch.records) for batch in batches] == [4, 4, 2]
    for batch in batches:
        seen += len(batch.records)
        assert batch.position is not None
        assert read_all(split, batch.position) == list(range(seen + 1, 11))


async def test_latest_skips_only_what_was_there_at_the_start(server):
    server.add(1, 2)
    split = await server.split(start="latest")
    server.add(3)
    server.client.xtrim("s", minid=3, approximate=False)
    with closing(split.read(None)) as batches:
        assert take(batches, 1)[0] == [3]


async def test_a_stream_that_does_not_exist_yet_is_waited_for(server, caplog):
    with pytest.raises(ConnectorError, match="there is no Redis stream 's'"):
        await server.split(follow=False)
    with closing((await server.split()).read(None)) as batches:
        assert [batch.records for batch in islice(batches, 2)] == [[], []]
        server.add(1)
        assert take(batches, 1)[0] == [1]
    assert "waiting for it" in caplog.text


def remake(*numbers):
    return lambda server: (server.client.delete("s"), server.add(*numbers))


def trim_below(number):
    return lambda server: server.client.xtrim("s", minid=number, approximate=False)


@pytest.mark.parametrize(
    ("change", "lost"),
    [
        pytest.param(trim_below(4), False, id="some read entries trimmed"),
        pytest.param(trim_below(6), False, id="all read entries trimmed"),
        pytest.param(lambda server: server.client.xdel("s", "3-0", "5-0"), False, id="read entries deleted"),
        pytest.param(trim_below(7), True, id="an unread entry trimmed"),
        pytest.param(trim_below(99), True, id="everything trimmed"),
        pytest.param(lambda server: server.client.xdel("s", "7-0"), True, id="an unread entry deleted"),
        pytest.param(remake(), True, id="stream deleted"),
        pytest.param(remake(1), True, id="stream made anew, behind"),
        pytest.param(remake(*range(20, 30)), True, id="stream made anew, ahead"),
    ],
)
async def test_entries_lost_since_the_position_are_an_error(server, change, lost):
    server.add(1, 2, 3, 4, 5)
    server.client.xdel("s", "1-0", "4-0")  # before reading began, so no loss
    with closing((await server.split()).read(None)) as batches:
        records, position = take(batches, 3)
    assert records == [2, 3, 5]
    server.add(6, 7, 8)
    change(server)
    with closing((await server.split()).read(position)) as batches:
        if lost:
            with pytest.raises(ConnectorError, match="redis:s no longer has all its entries after 5-0"):
                take(batches, 1)
        else:
            assert take(batches, 3)[0] == [6, 7, 8]


@pytest.mark.parametrize("saved", [True, False])
async def test_a_restarted_server_is_survived_unless_it_lost_the_stream(server, saved, caplog):
    server.add(1, 2)
    with closing((await server.split()).read(None)) as batches:
        assert take(batches, 2)[0] == [1, 2]
        if saved:
            server.client.save()
        server.stop()
        assert [batch.records for batch in islice(batches, 3)] == [[]] * 3
        server.start()
        server.add(3)
        if saved:
            assert take(batches, 1)[0] == [3]
        else:
            with pytest.raises(ConnectorError, match="the stream was lost"):
                take(batches, 1)
    assert caplog.text.count("lost the connection") == 1


async def test_credentials_pass_through_and_are_not_shown(server):
    server.add(1)
    server.client.config_set("requirepass", "hunter2")
    with pytest.raises(ConnectorError, match=r"(?i)auth"):
        await server.split()
    split = await server.split(follow=False, config={"password": "hunter2"})
    assert read_all(split) == [1]
    assert "hunter2" not in repr([split, redis_source("s", url=server.url.replace("//", "//:hunter2@"))])
    server.client.config_set("requirepass", "changed")
    with pytest.raises(ConnectorError, match="password"):
        read_all(split)


async def test_what_is_wrong_at_the_start_is_named(server):
    for url in ["", None, "redis://", "redis://:6379", "127.0.0.1"]:
        with pytest.raises(OptionError, match="url must name the server"):
            redis_source("s", url=url)
    with pytest.raises(stc.StreamCombineError, match="pasword"):
        await server.split(config={"pasword": "x"})
    server.client.set("s", "text")
    with pytest.raises(ConnectorError, match="wrong kind of value"):
        await server.split()
    server.stop()
    with pytest.raises(ConnectorError, match=str(server.port)):
        await server.split()


async def test_fields_are_text_unless_the_run_needs_numbers(server):
    for amount, at in [("2", "1"), (" 0.5", "1970-01-01T00:00:02Z"), ("NA", "3.5"), (str(2**64), "11")]:
        server.client.xadd("s", {"user": "007", "amount": amount, "at": at})
    source = redis_source("s", url=server.url, follow=False)
    combiner = stc.Multi(total=stc.Sum("amount"), most=stc.Max("amount"))
    async with stc.stream(source, combiner, key="user", timestamp="at", window=stc.Tumbling(10)) as run:
        assert [(result.key, result.value) async for result in run] == [
            ("007", {"total": 2.5, "most": 2}),
            ("007", {"total": 2**64, "most": 2**64}),
        ]


@pytest.mark.parametrize("amount", ["1_0", "ten", b"\xff"])
async def test_a_bad_entry_is_located(server, amount):
    server.client.xadd("s", {"user": "a", "amount": 1}, id="1-0")
    server.client.xadd("s", {"user": "a", "amount": amount}, id="2-0")
    with pytest.raises(RecordError, match="redis:s, entry 2-0"):
        await stc.combine_by_key(
            redis_source("s", url=server.url, follow=False), stc.Sum("amount"), key="user"
        )


async def test_a_run_resumes_in_the_middle_of_a_window(server, tmp_path):
    options = {"key": (), "timestamp": "n", "window": stc.Tumbling(10), "max_delay": 0}
    found = []
    for arrivals in [(1, 11), (12, 21)]:
        server.add(*arrivals)
        source = redis_source("s", url=server.url)
        async with stc.stream(source, stc.Sum("n"), checkpoint=tmp_path / "state", **options) as run:
            found.append(await anext(run))
    assert rows(found) == [((), 0, 10, 1), ((), 10, 20, 23)]


@pytest.mark.parametrize("follow", [True, False])
@pytest.mark.parametrize("deleted", [None, "3-0", "5-0", "6-0"])
@pytest.mark.parametrize("resumes", [True, False])
async def test_a_deletion_below_an_older_one_is_seen(server, monkeypatch, follow, deleted, resumes):
    monkeypatch.setattr(redis_cursor, "_BATCH_ENTRIES", 2)
    server.add(*range(1, 8))
    server.client.xdel("s", "7-0")
    batches = (await server.split(follow=follow)).read(None)
    assert take(batches, 2) == ([1, 2], ["2-0", 3, "7-0"])  # the position as format 1 has it
    server.client.xdel("s", deleted or "1-0")
    server.add(8)
    if resumes:
        batches = (await server.split(follow=follow)).read(["2-0", 3, "7-0"])
    if deleted:
        with pytest.raises(ConnectorError, match=r"no longer has all its entries.*keep the old one"):
            take(batches, 5)
    else:
        expected = [3, 4, 5, 6, 8] if follow or resumes else [3, 4, 5, 6]
        assert take(batches, len(expected))[0] == expected
        assert not any(batch.records for batch in islice(batches, 2))


@pytest.mark.parametrize(
    ("follow", "keep_from", "expected"), [(True, 2, [2, 3, 4, 5]), (False, 2, [2, 3]), (False, 5, [5])]
)
async def test_a_stream_trimmed_while_the_run_starts_is_read(server, caplog, follow, keep_from, expected):
    server.add(1, 2, 3)
    split = await server.split(follow=follow)
    server.add(4, 5)
    trim_below(keep_from)(server)
    assert take(split.read(None), len(expected))[0] == expected
    assert f"lost {keep_from - 1} entries to trimming" in caplog.text


async def test_trimming_may_overtake_latest_only_before_the_first_read(server, caplog):
    server.add(1)
    split = await server.split(start="latest")
    server.add(2, 3)
    trim_below(3)(server)
    with closing(split.read(None)) as batches:
        assert take(batches, 1)[0] == [3]
        assert "lost 1 entries to trimming" in caplog.text
        server.add(4, 5)
        trim_below(5)(server)
        with pytest.raises(ConnectorError, match="no longer has all its entries after 3-0"):
            take(batches, 1)


async def test_a_capped_stream_is_read_beside_its_producer(server):
    stop = threading.Event()

    def produce():
        while not stop.is_set():
            server.client.xadd("s", {"k": "a"}, maxlen=500, approximate=False)

    for _ in range(500):
        server.client.xadd("s", {"k": "a"})
    producer = threading.Thread(target=produce)
    producer.start()
    try:
        for _ in range(10):
            source = redis_source("s", url=server.url, follow=False)
            assert 0 < (await stc.combine_by_key(source, stc.Count(), key="k"))["a"] <= 500
    finally:
        stop.set()
        producer.join()


@pytest.mark.parametrize("follow", [True, False])
@pytest.mark.parametrize(
    "restriction",
    ["ACL SETUSER reader -@all +@read", "CONFIG SET maxmemory 1"],
    ids=["a user who may only read", "out of memory"],
)
async def test_a_restricted_server_is_read(server, restriction, follow):
    server.add(1, 2)
    server.client.execute_command("ACL", "SETUSER", "reader", "on", ">pw", "~s", "+@all")
    server.client.execute_command(*restriction.split())
    split = await server.split(follow=follow, config={"username": "reader", "password": "pw"})
    with closing(split.read(None)) as batches:
        assert take(batches, 2)[0] == [1, 2]
        assert not any(batch.records for batch in islice(batches, 2))


async def test_a_long_script_is_waited_out(server):
    server.add(1)
    server.client.config_set("busy-reply-threshold", 1)
    with closing((await server.split()).read(None)) as batches:
        assert take(batches, 1)[0] == [1]
        with socket.create_connection(("127.0.0.1", server.port)) as other:
            other.sendall(b'EVAL "while true do end" 0\r\n')
            assert not any(batch.records for batch in islice(batches, 3))
            server.client.script_kill()
            other.recv(1000)
        server.add(2)
        assert take(batches, 1)[0] == [2]


@pytest.mark.parametrize("password", ["hunter2/x", "hunter2?x", "hunter2#x", "2222/hunter2"])
def test_a_password_that_cuts_the_url_is_not_shown(password):
    need("redis")
    url = f"redis://ann:{password}@127.0.0.1"
    with pytest.raises(OptionError, match="%2F") as caught:
        redis_source("s", url=url)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_an_async_decode_is_refused():
    need("redis")
    with pytest.raises(OptionError, match="decode must be a plain function"):
        redis_source("s", url="redis://127.0.0.1", decode=asyncio.sleep)


@pytest.mark.parametrize(
    ("uses", "values", "warning"),
    [
        ({"ordered": ["f"], "verbatim": ["f"]}, ["00501", "00502"], "'00501' becomes 501"),
        ({"numbers": ["f"], "keys": ["f"]}, ["7", "007"], "'007' becomes 7"),
        ({"numbers": ["f"], "verbatim": ["f"]}, ["1.10", "1.1"], "'1.1' becomes 1.1"),
        ({"ordered": ["f"]}, ["US", "NA", "NA"], "'NA', which is read as a missing value"),
        ({"numbers": ["f"], "verbatim": ["f"]}, ["12.50", "3", "NA"], None),
        ({"ordered": ["f"]}, ["00501", ""], None),
        ({"keys": ["f"]}, ["00501", "NA"], None),
    ],
)
async def test_text_that_is_changed_for_one_use_is_warned_of_once(server, caplog, uses, values, warning):
    for stream in "ab":
        for value in values:
            server.client.xadd(stream, {"f": value})
    needs = SimpleNamespace(**vars(Needs()) | uses)
    for split in await redis_source(["a", "b"], url=server.url, follow=False).splits(needs):
        assert len(read_all(split)) == len(values)
    found = ["field 'f'" in message and warning in message for message in caplog.messages]
    assert found == ([True] if warning else [])


async def test_the_documented_example(server):
    for user, amount in [("ann", 3), ("bo", 1), ("ann", 4)]:
        server.client.xadd("orders", {"user": user, "amount": amount})
    (code,) = doc_blocks("docs/brokers.md", run_by="tests/connectors/brokers/test_redis.py")
    namespace = {"URL": server.url}
    await run_example(code, namespace)
    assert namespace["spent"] == {"ann": 7, "bo": 1}


async def test_a_flat_field_is_a_number_where_an_expression_needs_one(server, caplog):
    for shop, price in [("007", 9), ("007", 10), ("008", "")]:
        server.client.xadd("s", {"shop": shop, "item.price": price})
    summary = stc.Multi(
        twice=stc.Sum(stc.expr("item.price * 2")),
        dear=stc.Collect("item.price").where(stc.expr("item.price > 9 and shop > 0")),
        misspelt=stc.Count(stc.expr("shopp")),
    )
    found = await stc.combine_by_key(redis_source("s", url=server.url, follow=False), summary, key="shop")
    assert found == {
        "007": {"twice": 38, "dear": ["10"], "misspelt": 0},
        "008": {"twice": None, "dear": None, "misspelt": 0},
    }
    (warning,) = caplog.messages
    assert "'shop'" in warning


@pytest.mark.parametrize("start", ["earliest", "latest"])
async def test_catch_up_reaches_the_end_that_the_stream_had(server, start):
    server.add(1)
    server.client.xtrim("s", maxlen=0, approximate=False)
    async with stc.stream(redis_source("s", url=server.url, start=start), stc.Count(), key=()) as run:
        await run.catch_up()
        server.add(*range(2, 1502))
        await run.catch_up()
        assert [result.value for result in await run.snapshot()] == [1500]
