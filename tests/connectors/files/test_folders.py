"""Directories, Hive folders, and URLs that need no server."""

import gc
import threading

import pytest

import streamcombine as stc
from streamcombine.connectors import read_csv, read_log
from streamcombine.errors import CheckpointError, ConnectorError, OptionError
from streamcombine.runtime.input.splits import SplitFeed
from tests.read_support import READERS, sample_rows, saved, sums_of, total, write
from tests.support import need

pytestmark = pytest.mark.one_loop

every_kind = pytest.mark.parametrize("kind", READERS)


def put(kind, path, *values, **more):
    path.parent.mkdir(parents=True, exist_ok=True)
    return write(kind, path, [{"k": "a", "v": value, **more} for value in values])


@every_kind
async def test_a_directory_is_read_to_any_depth_in_name_order(tmp_path, kind):
    root = tmp_path / ".above"
    for name, value in {"b": 2, "a/z/deep": 1, "c": 3, ".hidden": 7, "_SUCCESS": 8, "_tmp/x": 9}.items():
        put(kind, root / name, value)
    (root / "a" / "loop").symlink_to(root)
    numbers = {"numbers": "v"} if kind == "csv" else {}
    assert await stc.combine_by_key(READERS[kind](root, **numbers), stc.Collect("v"), key="k") == {
        "a": [1, 2, 3]
    }


@every_kind
class TestHive:
    @pytest.fixture(autouse=True)
    def _lake(self, tmp_path, kind):
        put(kind, tmp_path / "year=2024/month=01/city=S%C3%A3o%20Paulo/part", 1, 2)
        put(kind, tmp_path / "year=2024/month=11/city=__HIVE_DEFAULT_PARTITION__/part", 4)
        put(kind, tmp_path / "year=2025/month=01/city=00501/part", 8)

    async def test_folders_are_keys(self, tmp_path, kind):
        found = await stc.combine_by_key(READERS[kind](tmp_path), stc.Sum("v"), key="city")
        assert found == {"São Paulo": 3, None: 4, "00501": 8}
        years = await stc.count_by_key(READERS[kind](tmp_path / "year=*"), key="year")
        assert years == ({"2024": 3, "2025": 1} if kind == "csv" else {2024: 3, 2025: 1})

    async def test_folders_are_numbers_where_they_meet_one(self, tmp_path, kind):
        where = stc.expr("year == 2024 and month < 6")
        assert await total(READERS[kind](tmp_path), where=where) == {"a": 3}
        assert await stc.combine_by_key(READERS[kind](tmp_path), stc.Sum("month"), key=()) == {(): 14}

    async def test_whole_records_have_them(self, tmp_path, kind):
        found = await stc.combine_by_key(READERS[kind](tmp_path / "year=2025"), stc.Collect(), key="k")
        assert set(found["a"][0]) == {"k", "v", "year", "month", "city"}

    async def test_a_column_of_the_file_wins(self, tmp_path, kind):
        put(kind, tmp_path / "year=2026/city=x/part", 16, city="own")
        assert await stc.count_by_key(READERS[kind](tmp_path / "year=2026"), key="city") == {"own": 1}

    async def test_a_folder_can_be_the_time(self, tmp_path, kind):
        source = READERS[kind](put(kind, tmp_path / "day=2024-03-01/part", 1))
        (result,) = await stc.stream(
            source, stc.Count(), key="k", timestamp="day", window=stc.Tumbling("1d")
        ).collect()
        assert result.window.start.isoformat() == "2024-03-01T00:00:00+00:00"


async def test_logs_have_folders_too(tmp_path):
    (tmp_path / "env=prod").mkdir()
    saved(tmp_path / "env=prod" / "app.log", "ms=2\nms=3 env=test\n")
    assert await stc.combine_by_key(read_log(tmp_path, "logfmt"), stc.Sum("ms"), key="env") == {
        "prod": 2,
        "test": 3,
    }


@pytest.mark.once
@pytest.mark.parametrize("options", [{}, {"timestamp": "v", "window": stc.Tumbling(10), "max_delay": 0}])
async def test_only_the_files_being_read_hold_a_feed_or_a_thread(tmp_path, options):
    threads, feeds = [], []
    for number in range(200):
        saved(tmp_path / f"{number}.csv", "k,v\na,1\n")

    def note(record):
        if len(threads) == 150:
            gc.collect()
            feeds.append(sum(type(each) is SplitFeed for each in gc.get_objects()))
        threads.append(threading.active_count())
        return True

    results = await stc.stream(read_csv(tmp_path), stc.Count(), key="k", where=note, **options).collect()
    assert results.columns()["value"] == [200]
    assert max(threads) < 100
    assert 0 < feeds[0] < 100


@pytest.mark.once
class TestUrls:
    @pytest.fixture
    def store(self):
        store = need("fsspec").filesystem("memory")
        yield store
        store.store.clear()

    @every_kind
    async def test_a_file_a_glob_and_a_directory(self, store, tmp_path, kind):
        rows = sample_rows()
        for name in ("lake/part=x/one", "lake/part=y/two", "lake/_hidden/three"):
            store.pipe(name, write(kind, tmp_path / "in", rows).read_bytes())
        assert await total(READERS[kind]("memory://lake/part=x/one")) == sums_of(rows)
        assert await total(READERS[kind]("memory://lake/part=*/*")) == sums_of(rows * 2)
        assert await stc.count_by_key(READERS[kind]("memory://lake"), key="part") == {"x": 600, "y": 600}
        assert await total(READERS[kind](f"file://{tmp_path}/in")) == sums_of(rows)

    async def test_a_file_that_was_replaced_is_not_resumed(self, store, tmp_path):
        store.pipe("in.csv", b"k,v\na,1\n")
        await total(read_csv("memory://in.csv"), checkpoint=tmp_path)
        store.pipe("in.csv", b"k,v\na,2\n")
        with pytest.raises(CheckpointError, match="replaced"):
            await total(read_csv("memory://in.csv"), checkpoint=tmp_path)

    async def test_mistakes_are_named_without_secrets(self, store):
        with pytest.raises(ConnectorError, match="there is no file memory://absent"):
            await total(read_csv("memory://absent"))
        with pytest.raises(ConnectorError, match="Protocol not known") as caught:
            await total(read_csv("nosuch://ann:hunter2@host/in.csv?signature=hunter2"))
        assert "hunter2" not in str(caught.value)
        store.pipe("in", b"a=1\n")
        with pytest.raises(OptionError, match="follow= is for files on this machine"):
            await total(read_log("memory://in", "logfmt", follow=True))
        with pytest.raises(OptionError, match="storage_options"):
            read_csv("memory://in", storage_options="key=1")
