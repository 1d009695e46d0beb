"""Arrow in and columns out, against the columnar engines."""

from functools import partial
from typing import Any

import numpy as np

from ..contenders import columnar
from ..datasets import FEW_KEYS, KEY_PREFIX, MANY_KEYS, Standard
from ..model import Workload


def rows_by_key_number(result: Any) -> np.ndarray:
    import pyarrow as pa
    import pyarrow.compute as pc

    table = pa.table(result)
    keys = table["key"]
    if not pa.types.is_integer(keys.type):
        keys = pc.replace_substring(keys.cast(pa.string()), KEY_PREFIX, "").cast(pa.int64())
    rows = np.column_stack([keys.to_numpy(), table["value"].to_numpy()])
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


WORKLOADS = [
    arrow_race(key_type, size, recipe)
    for key_type in ("int", "str")
    for size, recipe in (("1k", FEW_KEYS), ("1M", MANY_KEYS))
]
