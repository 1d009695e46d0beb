"""URLs against a real S3 server. The tests are in on_s3.py, and run in a network namespace of their own."""

import os
import shutil

import pytest

from tests.support import need, pytest_on_loopback

pytestmark = [pytest.mark.once, pytest.mark.slow]


@pytest.mark.timeout(300)
def test_against_minio():
    need("s3fs")
    if not shutil.which("minio"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("minio is not on PATH")
    pytest_on_loopback("tests/on_s3.py")
