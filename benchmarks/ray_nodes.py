"""Two Ray nodes on this machine, for the benchmarks and the tests."""

import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

ON_LOOPBACK = ["bash", str(Path(__file__).absolute().parent.parent / "scripts" / "on-loopback.sh")]
NODE = {"num_cpus": 1, "object_store_memory": 200_000_000}


def why_no_namespace() -> str | None:
    if sys.platform != "linux":
        return "a loopback-only network namespace needs Linux"
    trial = subprocess.run([*ON_LOOPBACK, "true"], capture_output=True, text=True)
    return (
        f"cannot have a loopback-only network namespace: {trial.stderr.strip()}" if trial.returncode else None
    )


@contextmanager
def two_nodes() -> Iterator[Any]:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise RuntimeError("Ray reaches outward by default, so start it under scripts/on-loopback.sh")
    import ray
    from ray.cluster_utils import Cluster

    cluster = Cluster(initialize_head=True, head_node_args={**NODE, "include_dashboard": False})
    try:
        cluster.add_node(**NODE)
        ray.init(address=cluster.address)
        yield cluster
    finally:
        ray.shutdown()
        cluster.shutdown()
