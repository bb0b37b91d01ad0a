"""Run by test_ray.py in a new network namespace, which has only a loopback interface.

usage: ray_cluster.py WORKSPACE SOURCE, with the output directory as the working directory
"""

import fcntl
import os
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

SIOCSIFFLAGS = 0x8914
IFF_UP = 1


def main(workspace, source):
    bundle = Path(workspace, "models/bundle")
    with socket.socket() as control_socket:
        fcntl.ioctl(control_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    classify_command = ["planktosift", "classify", source, "--model", bundle, "--engine", "ray", "--out"]
    subprocess.run([*classify_command, "local_cluster.csv"], check=True)

    # Without this file in HOME, a new head node queries cloud metadata addresses.
    Path("ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    os.environ.update(HOME=str(Path.cwd()), RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")
    import psutil
    from ray.cluster_utils import Cluster

    fast_health_checks = {
        "health_check_initial_delay_ms": 0,
        "health_check_period_ms": 500,
        "health_check_failure_threshold": 4,
    }
    node_options = {"object_store_memory": 2**27}
    cluster = Cluster(
        True,
        head_node_args={
            "num_cpus": 0,
            "include_dashboard": False,
            "_system_config": fast_health_checks,
            **node_options,
        },
    )
    try:
        failing_node, _ = (cluster.add_node(num_cpus=1, **node_options) for _ in range(2))
        raylet = psutil.Process(failing_node.all_processes["raylet"][0].process.pid)
        with subprocess.Popen(
            [*classify_command, "existing_cluster.csv"], env=os.environ | {"RAY_ADDRESS": cluster.address}
        ) as job:
            while not any("_score_shard" in " ".join(worker.cmdline()) for worker in raylet.children()):
                assert job.poll() is None, "the job ended before the node got any work"
                time.sleep(0.01)
            cluster.remove_node(failing_node, allow_graceful=False)
        assert job.returncode == 0
        watch_command = ["planktosift", "watch", source, "--engine", "ray"]
        subprocess.run(watch_command, cwd=workspace, env=os.environ | {"RAY_ADDRESS": cluster.address}, check=True)
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    main(*sys.argv[1:])
