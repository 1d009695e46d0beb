"""Arrow tables that are large enough to be shared out among threads, and their answers from Python rows."""

import streamcombine as stc
from tests.support import need

ROWS = 40_000  # two shares' worth


def with_nulls(random, values, kind=None, share=0.05):
    return need("pyarrow").array(values, kind, mask=random.random(len(values)) < share)


def key_columns(random, rows, keys):
    """For each kind of key, a function that makes its column."""
    np, pa = need("numpy"), need("pyarrow")
    codes = random.integers(keys, size=rows)
    scattered = np.concatenate([[0, -1, 2**63 - 1], random.integers(-(2**63), 2**63 - 1, keys)])[codes]

    def texts(prefix):
        return pa.array([f"{prefix}{code}" for code in range(keys)]).take(with_nulls(random, codes))

    return {
        "dense": lambda: pa.array(codes - 7, pa.int32()),
        "scattered": lambda: pa.array(scattered),
        "zero and null": lambda: with_nulls(random, scattered),
        "float": lambda: with_nulls(random, np.concatenate([[0.0, -0.0], random.random(keys)])[codes]),
        "date": lambda: with_nulls(random, codes.astype("int32") * 7).cast(pa.date32()),
        "bool": lambda: with_nulls(random, codes % 2 == 0),
        "text": lambda: texts("é"),
        "long text": lambda: texts("https://shop.example/catalogue/").cast(pa.string_view()),
        "coded text": lambda: texts("k").dictionary_encode(),
    }


def bulk_table(seed, kinds, rows=ROWS, keys=300, batch=7001):
    """Its key columns are k0, k1 and so on. Its floats are quarters, which add alike in any order."""
    np, pa = need("numpy"), need("pyarrow")
    random = np.random.default_rng(seed)
    columns = {f"k{at}": key_columns(random, rows, keys)[kind]() for at, kind in enumerate(kinds)}
    columns["small"] = with_nulls(random, random.integers(-100, 100, rows), pa.int16())
    columns["real"] = with_nulls(random, random.integers(-4000, 4000, rows) / 4, pa.float32())
    columns["word"] = pa.array([f"w{number}" for number in range(40)]).take(random.integers(40, size=rows))
    columns["time"] = pa.array(np.arange(rows) // 100 + random.integers(-3, 4, rows))
    return pa.Table.from_batches(pa.table(columns).to_batches(batch))


NUMBERS = stc.Multi(
    count=stc.Count(),
    total=stc.Sum("small"),
    mean=stc.Mean("real"),
    least=stc.Min("real"),
    first=stc.First("word"),
    last=stc.Last("small"),
    best=stc.Max("word", by="real"),
)
CONTAINERS = stc.Multi(
    all=stc.Collect("small"),
    top=stc.Largest(3, "real"),
    words=stc.Largest(2, "word"),
    distinct=stc.Distinct("word"),
    common=stc.MostCommon(2, "small"),
    median=stc.Quantile(0.5, "real", exact=True),
)


async def outcome(source, combiner, **options):
    """The finals by key and window, and the account of records."""
    results = await (run := stc.stream(source, combiner, **options)).collect()
    stats = run.stats
    by_key = {(result.key, result.window): result.value for result in results}
    assert len(by_key) == len(results)
    return by_key, (stats.records_in, stats.combined, stats.late, stats.rejected, stats.filtered)


async def assert_as_rows(table, combiner, threads=(1, 3), tuning=None, **options):
    expected = await outcome(table.to_pylist(), combiner, compile=False, **options)
    for count in threads:
        assert await outcome(table, combiner, threads=count, **options, **(tuning or {})) == expected
    return expected
