"""The PostgreSQL sink, against a real server."""

import math
import socket
import subprocess
import traceback
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import uuid4

import pytest

import streamcombine as stc
from streamcombine.connectors import postgres_sink
from streamcombine.connectors.databases import postgres as postgres_module
from streamcombine.connectors.databases.postgres_dialect import PostgresDialect
from streamcombine.testing import ManualClock
from tests.connector_support import Rows, opened
from tests.servers import run_sql
from tests.support import doc_blocks, need, run_example

pytestmark = pytest.mark.one_loop


def table(url, name="results"):
    return sorted(run_sql(url, f"SELECT * FROM {name}"), key=repr)


def types(url):
    return list(run_sql(url, "SELECT pg_typeof(key)::text, pg_typeof(value)::text FROM results")[0])


def tables(url):
    return run_sql(url, "SELECT relname FROM pg_class WHERE relnamespace = current_schema()::regnamespace")


async def write(url, *writes, position=None, **options):
    """Each write is a list of values, all under the key "k". Gives the position after each."""
    positions = []
    async with opened(postgres_sink(url, **options), position) as sink:
        for values in writes:
            await sink.write(Rows(key=["k"] * len(values), value=values))
            positions.append(await sink.commit())
    return positions


@pytest.mark.one_loop
async def test_a_closed_window_is_in_the_table_at_once_with_real_types(postgres):
    clock, inlet, combiner = ManualClock(), stc.Inlet(), stc.Multi(n=stc.Count(), mean=stc.Mean())
    async with stc.stream(
        inlet, combiner, window=stc.Tumbling(60), clock=clock, sink=postgres_sink(postgres)
    ):
        for minute in range(3):
            await inlet.send((7, 1.5))
            await clock.advance(60)
            ends = (datetime.fromtimestamp(60 * at, UTC) for at in (minute, minute + 1))
            assert run_sql(postgres, "SELECT * FROM results ORDER BY 2")[minute:] == [(7, *ends, 1, 1.5)]


VALUES = [
    ([1, None, -(2**63)], "bigint", None),
    ([2**63, 1], "numeric", None),
    ([0.1, 5e-324, -math.inf, None, 3], "double precision", None),
    ([Decimal("1.10"), 2], "numeric", None),
    ([True, False, None], "boolean", None),
    (["", "\\N", "None", None, "a\tb\r\nc\\", "\\.", "é😀", "007"], "text", None),
    (["a\0b", "\ud800"], "text", ["a\\u0000b", "\\ud800"]),
    ([b"\0\xff\\", b""], "bytea", None),
    ([datetime(2024, 1, 2, 3, 4, 5, 6, UTC)], "timestamp with time zone", None),
    ([datetime(2024, 1, 2), None], "timestamp without time zone", None),
    ([date(2024, 1, 2)], "date", None),
    ([time(1, 2, 3)], "time without time zone", None),
    ([timedelta(days=-2, microseconds=5), timedelta(hours=30)], "interval", None),
    (
        [[1, "a\\u0000\t"], {"b": None}, {2, 1}, ("\0",)],
        "jsonb",
        [[1, "a\\u0000\t"], {"b": None}, [1, 2], ["\\u0000"]],
    ),
    ([1, "a", (2,)], "text", ["1", "a", "[2]"]),
]


@pytest.mark.parametrize(("values", "kind", "read_as"), VALUES, ids=[row[1] for row in VALUES])
async def test_values_keep_their_types_and_can_be_taken_back(postgres, values, kind, read_as, caplog):
    first, _ = await write(postgres, values, values)
    await write(postgres, position=first)
    assert [value for _, value in run_sql(postgres, "SELECT * FROM results ORDER BY ctid")] == (
        read_as or values
    )
    assert (types(postgres), caplog.text) == (["text", kind], "")


async def test_a_column_widens_and_its_rows_are_still_known(postgres):
    empty, *_ = await write(postgres, [None], [1], [1.5], [2])
    assert (types(postgres)[1], len(table(postgres))) == ("double precision", 4)
    await write(postgres, position=empty)
    assert table(postgres) == [("k", None)]
    with pytest.raises(stc.ConnectorError, match="holds double precision, and the results now have text"):
        await write(postgres, [1.5], ["text"])


async def test_a_table_of_ones_own_keeps_its_types_and_further_columns(postgres):
    run_sql(postgres, "CREATE TABLE results (id serial PRIMARY KEY, value numeric(9, 2), key varchar(5))")
    first, _ = await write(postgres, [1.5], [2.345, 1.5])
    await write(postgres, position=first)
    assert table(postgres) == [(1, Decimal("1.50"), "k")]


async def test_no_row_of_another_is_deleted_even_after_a_dump_and_a_rewrite(
    postgres_server, postgres, caplog
):
    first, _ = await write(postgres, [1, 2], [2, 3])
    run_sql(postgres, "INSERT INTO results VALUES ('k', 3), ('theirs', 2)")
    ((schema,),) = run_sql(postgres, "SELECT current_schema()")
    dump = subprocess.check_output([postgres_server.programs / "pg_dump", "--clean", "-n", schema, postgres])
    subprocess.run([postgres_server.programs / "psql", "-q1", postgres], input=dump, check=True)
    run_sql(postgres, "VACUUM FULL results")

    await write(postgres, position=first)
    assert table(postgres) == [("k", 1), ("k", 2), ("k", 3), ("theirs", 2)]
    await write(postgres, [5], if_exists="append")
    async with stc.stream(stc.Inlet(), stc.Sum(), sink=postgres_sink(postgres)):
        assert table(postgres) == [("k", 3), ("theirs", 2)]
    assert table(postgres, "results_1") == [("k", 1), ("k", 2), ("k", 5)]


async def test_an_edited_row_stays_with_a_warning(postgres, caplog):
    first, _ = await write(postgres, [1], [2])
    run_sql(postgres, "UPDATE results SET value = 20 WHERE value = 2")
    await write(postgres, position=first)
    assert table(postgres) == [("k", 1), ("k", 20)]
    assert "deleted or edited" in caplog.text


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("DROP TABLE results", "was removed"),
        ("DROP TABLE _streamcombine_of_results", "lost its log"),
        ("DELETE FROM _streamcombine_of_results WHERE number > 1", "has lost rows"),
        ("UPDATE _streamcombine_of_results SET job = 'another'", "taken over"),
    ],
)
async def test_a_resume_refuses_a_table_that_is_not_as_it_was_left(postgres, change, reason):
    (position,) = await write(postgres, [1])
    run_sql(postgres, change)
    with pytest.raises(stc.ConnectorError, match=reason):
        await write(postgres, position=position)


@pytest.mark.parametrize("upsert", [False, True])
@pytest.mark.parametrize("is_committed", [False, True])
async def test_a_write_whose_answer_is_lost_counts_once(postgres, monkeypatch, upsert, is_committed, caplog):
    execute, failures = PostgresDialect.execute, []

    def losing(dialect, query, *parameters):
        if query != "COMMIT" or not failures:
            return execute(dialect, query, *parameters)
        if is_committed:
            execute(dialect, query)
        raise failures.pop()

    monkeypatch.setattr(PostgresDialect, "execute", losing)
    async with opened(postgres_sink(postgres, upsert=upsert)) as sink:
        position = await sink.commit()
        failures.append(need("psycopg").OperationalError("the connection is lost"))
        for key in "ab":
            await sink.write(Rows(key=[key], value=[1]))
    assert [row[:2] for row in table(postgres)] == [("a", 1), ("b", 1)]
    assert "trying again" in caplog.text
    await write(postgres, position=position, upsert=upsert)
    assert table(postgres) == []


async def test_a_connection_that_the_server_ends_is_made_again_until_the_limit(postgres, monkeypatch):
    role = f"role_{uuid4().hex}"
    run_sql(postgres, f"CREATE ROLE {role} SUPERUSER LOGIN PASSWORD 'secret'")
    end_sessions = f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = '{role}'"
    async with opened(postgres_sink(postgres, config={"user": role, "password": "secret"})) as sink:
        run_sql(postgres, end_sessions)
        await sink.write(Rows(key=["a"], value=[1]))
        run_sql(postgres, f"ALTER ROLE {role} NOLOGIN; {end_sessions}")
        monkeypatch.setattr(postgres_module, "_OUTAGE_SECONDS", 0.1)
        with pytest.raises(stc.ConnectorError, match="not permitted to log in"):
            await sink.write(Rows(key=["b"], value=[1]))
    assert table(postgres) == [("a", 1)]


@pytest.mark.parametrize(
    ("setup", "login", "reason"),
    [
        (
            "CREATE TABLE results (a int, b int)",
            "admin",
            r"lacks the columns \['key', 'value'\]; it has \['a', 'b'\]",
        ),
        ("CREATE TABLE results (key text, value int, more int NOT NULL)", "admin", r"\['more'\], which need"),
        ("CREATE VIEW results AS SELECT 'a' AS key, 1 AS value", "admin", "view"),
        ("SELECT", "{role}:hunter2", "permission denied for schema"),
        (
            "CREATE TABLE results (key text, value int); GRANT INSERT ON results TO {role}",
            "{role}:hunter2",
            "grant SELECT, DELETE",
        ),
        ("SELECT", "{role}:hunter3", "password authentication failed"),
    ],
)
async def test_what_is_wrong_at_the_start_is_named_and_changes_nothing(
    postgres, tmp_path, setup, login, reason
):
    role, ((schema,),) = f"role_{uuid4().hex}", run_sql(postgres, "SELECT current_schema()")
    run_sql(
        postgres, f"CREATE ROLE {role} LOGIN PASSWORD 'hunter2'; GRANT USAGE ON SCHEMA {schema} TO {role}"
    )
    run_sql(postgres, setup.format(role=role))
    before, sink = tables(postgres), postgres_sink(postgres.replace("admin", login.format(role=role)))
    with pytest.raises(stc.ConnectorError, match=reason) as caught:
        await stc.stream([("a", 1)], stc.Sum(), sink=sink, checkpoint=tmp_path).__aenter__()
    assert "hunter" not in "".join(traceback.format_exception(caught.value)).replace(login, "")
    assert (tables(postgres), list(tmp_path.glob("checkpoint-*"))) == (before, [])


async def test_a_server_that_cannot_be_reached_is_named():
    need("psycopg")
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        with pytest.raises(stc.ConnectorError, match=f"{address}.*refused"):
            await write(f"postgresql://ann:hunter2@{address}/shop")


@pytest.mark.parametrize(
    "url",
    [
        "",
        None,
        "hunter2",
        "postgresql://a:hun@hunter2@h/d",
        "postgresql://a:hunter2/x@h/d",
        "postgresql://a:hunter2%@h",
    ],
)
def test_a_bad_url_is_refused_and_not_shown(url):
    need("psycopg")
    with pytest.raises(stc.OptionError, match="url must name") as caught:
        postgres_sink(url)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


async def test_long_names_are_refused_and_our_own_are_shortened(postgres):
    with pytest.raises(stc.OptionError, match="at most 63 bytes"):
        postgres_sink(postgres, "é" * 32)
    for end in "ab" * 2:
        async with stc.stream(inlet := stc.Inlet(), stc.Sum(), sink=postgres_sink(postgres, "é" * 31 + end)):
            await inlet.send((end, 1))
    assert [table(postgres, f'"{"é" * 31}{end}"') for end in "ab"] == [[("a", 1)], [("b", 1)]]


async def test_the_documented_examples(postgres, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (code,) = doc_blocks("docs/databases.md", run_by="tests/connectors/databases/test_postgres.py")
    await run_example(code, {"URL": postgres})
    assert table(postgres, "sales") == [("north", 2, 7.5)]


async def test_of_equal_rows_the_sinks_own_is_taken_back(postgres):
    run_sql(postgres, "CREATE TABLE results (key text, value int, author text DEFAULT 'the sink')")
    await write(postgres, [1])
    run_sql(postgres, "INSERT INTO results VALUES ('k', 1, 'a user')")
    await write(postgres)
    assert table(postgres) == [("k", 1, "a user")]


async def test_a_view_or_a_users_change_of_type_is_respected(postgres):
    combiner = stc.Multi(n=stc.Count(), mean=stc.Mean(), total=stc.Sum())
    for values in ([1.5], [2]):
        async with stc.stream(
            inlet := stc.Inlet(), combiner, sink=postgres_sink(postgres, if_exists="replace")
        ):
            if values == [1.5]:
                run_sql(postgres, "ALTER TABLE results ALTER total TYPE numeric(9, 2)")
                run_sql(postgres, "CREATE VIEW board AS SELECT * FROM results")
            await inlet.send(("a", *values))
    assert [tuple(map(str, row)) for row in table(postgres, "board")] == [("a", "1", "2.0", "2.00")]
    with pytest.raises(stc.ConnectorError, match=r'run ALTER TABLE "results" ALTER COLUMN "n" TYPE double'):
        async with opened(postgres_sink(postgres), columns=["key", "n"]) as sink:
            await sink.write(Rows(key=["a"], n=[1.5]))


async def test_keys_never_share_a_live_row(postgres):
    async def upsert(keys):
        async with stc.stream(
            [(key, 1) for key in keys], stc.Sum(), sink=postgres_sink(postgres, upsert=True)
        ) as run:
            await run.wait()

    await upsert([math.nan, 2**60 + 1, 2**60 + 2])
    assert len(table(postgres)) == 3
    with pytest.raises(stc.ConnectorError, match="give the keys one type"):
        await upsert([1, "1"])
