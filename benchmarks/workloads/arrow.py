"""Arrow in and columns out, against the columnar engines."""

from functools import partial
from typing import Any

import numpy as np

from .. import references
from ..contenders import columnar
from ..datasets import FEW_KEYS, KEY_PREFIX, MANY_KEYS, SEED, Standard, arrow_table
from ..model import Dataset, Workload


def rows_by_key_number(result: Any) -> np.ndarray:
    import pyarrow as pa
    import pyarrow.compute as pc

    table = pa.table(result)
    keys = table[0]
    if not pa.types.is_integer(keys.type):
        keys = pc.replace_substring(keys.cast(pa.string()), KEY_PREFIX, "").cast(pa.int64())
    rows = np.column_stack([keys.to_numpy(), table[1].to_numpy()])
    return rows[np.argsort(rows[:, 0])]


def arrow_race(key_type: str, size: str, recipe: Standard) -> Workload:
    return Workload(
        f"arrow-{key_type}-{size.lower()}",
        f"Mean of Arrow batches, {size} {key_type} keys",
        partial(recipe.arrow, key_type == "str"),
        *columnar.race(rows_by_key_number, at_least=1),
        needs=("pyarrow",),
        weigh=recipe is MANY_KEYS,
    )


def scattered_ints(recipe: Standard, scale: float) -> Dataset:
    codes, values = recipe.columns(scale)
    # Below 2**53, since the rows that are checked hold floats.
    keys = np.random.default_rng(SEED).choice(2**53, recipe.keys, replace=False)
    rows = references.mean_rows(codes, values)
    rows[:, 0] = keys[rows[:, 0].astype(int)]
    return Dataset(len(codes), arrow_table(keys[codes], values), lambda: rows[np.argsort(rows[:, 0])])


def scattered_race(size: str, recipe: Standard) -> Workload:
    """The standard int keys are consecutive, and those need no hashing. These do."""
    return Workload(
        f"arrow-scattered-{size.lower()}",
        f"Mean of Arrow batches, {size} int keys that lie far apart",
        partial(scattered_ints, recipe),
        *columnar.race(rows_by_key_number, at_least=None),
        needs=("pyarrow",),
    )


SIZES = (("1k", FEW_KEYS), ("1M", MANY_KEYS))
WORKLOADS = [
    *(arrow_race(key_type, *size) for key_type in ("int", "str") for size in SIZES),
    *(scattered_race(*size) for size in SIZES),
]
