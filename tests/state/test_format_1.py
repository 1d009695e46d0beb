"""Every kind of state that format 1 can hold opens whole, and goes on in the present format."""

import shutil

import pytest

from streamcombine.state.checkpoints import latest
from tests.fixtures.format_1_jobs import AFTER, JOBS, RECORDS, sitting
from tests.support import ROOT, need

pytestmark = pytest.mark.one_loop


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name == "jit")) for name in JOBS]
)
@pytest.mark.parametrize("writer", ["cython", "python"])
async def test_a_job_resumes(tmp_path, writer, name):
    if name == "jit":
        need("numba")
    stored = ROOT / f"tests/fixtures/format-1/jobs/{name}-{writer}.stc"
    shutil.copy(stored, tmp_path / "checkpoint-000000000001.stc")
    assert latest(tmp_path).format == 1
    await sitting(name, AFTER[:2], tmp_path, ends=False)
    assert (latest(tmp_path).format, latest(tmp_path).manifest.first_format) == (2, 1)
    resumed, undisturbed = (
        sorted(results, key=lambda result: (result.window or (), result.key))
        for results in (await sitting(name, AFTER[2:], tmp_path), await sitting(name, RECORDS))
    )
    assert len(undisturbed) >= 6
    for found, expected in zip(resumed, undisturbed, strict=True):
        if isinstance(expected.value, dict):
            # Format 1 did not keep a quantile's least and greatest value.
            quartiles = found.value.pop("nested")["quartiles"] or []
            assert quartiles == pytest.approx(expected.value.pop("nested")["quartiles"] or [], rel=0.01)
            for spread in ("Variance", "StdDev"):
                assert found.value.pop(spread) == pytest.approx(expected.value.pop(spread))
        assert found == expected
