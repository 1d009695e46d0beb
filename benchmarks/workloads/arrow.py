"""Arrow in and columns out, against the columnar engines."""

from functools import partial
from typing import Any

import numpy as np

from ..contenders import columnar
from ..datasets import KEY_PREFIX, Standard
from ..model import Workload


def rows_by_key_number(result: Any) -> np.ndarray:
    import pyarrow as pa
    import pyarrow.compute as pc

    table = pa.table(result)
    keys = table[0]
    if not pa.types.is_integer(keys.type):
        keys = pc.replace_substring(keys.cast(pa.string()), KEY_PREFIX, "").cast(pa.int64())
    rows = np.column_stack([keys.to_numpy(), table[1].to_numpy()])
    return rows[np.argsort(rows[:, 0])]


def arrow_race(key_type: str, size: str, keys: int) -> Workload:
    is_text = key_type == "str"
    return Workload(
        f"arrow-{key_type}-{size.lower()}",
        f"Mean of Arrow batches, {size} {'text' if is_text else 'scattered integer'} keys",
        partial(Standard(8_000_000, keys).arrow, is_text),
        *columnar.race(rows_by_key_number, at_least=1.5 if is_text else 1.2, by_threads=1.5),
        needs=("pyarrow",),
        weigh=keys >= 1_000_000,
    )


SIZES = (("1k", 1000), ("50k", 50_000), ("1M", 1_000_000))
WORKLOADS = [arrow_race(key_type, *size) for key_type in ("int", "str") for size in SIZES]
