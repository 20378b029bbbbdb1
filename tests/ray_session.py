"""Run by test_ray.py inside network and process namespaces of its own, which end everything that it starts."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from tests.servers import s3_server

RAY = str(Path(sys.executable).with_name("ray"))
ADDRESS = "127.0.0.1:6379"


def start_cluster():
    """The nodes have no model cache and no hub, so the tokenizer must come from the driver."""
    subprocess.run([RAY, "get-auth-token", "--generate"], check=True, stdout=subprocess.DEVNULL)
    from ray.cluster_utils import Cluster

    node = {"node_ip_address": "127.0.0.1", "num_cpus": 1, "num_gpus": 0, "resources": {"TPU": 0}}
    head = {"gcs_server_port": 6379, "include_dashboard": False}
    cluster = Cluster(initialize_head=True, head_node_args=node | head)
    cluster.add_node(**node)
    return cluster


def busy_workers():
    """Each worker that is running a task, with the node process that started it."""
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            if entry.joinpath("cmdline").read_bytes().startswith(b"ray::_run"):
                yield int(entry.name), entry.joinpath("stat").read_text().rpartition(")")[2].split()[1]
        except OSError:
            continue


def on_ray(*arguments, kill_after=None):
    command = [sys.executable, "-m", "audit", *arguments, "--ray", ADDRESS]
    nodes, killed = set(), False
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None:
            for worker, node in busy_workers():
                nodes.add(node)
                if kill_after and not killed and any(Path().glob(kill_after)):
                    os.kill(worker, signal.SIGKILL)
                    killed = True
            time.sleep(0.01)
        return {"status": process.returncode, "nodes": len(nodes), "killed": killed, "stderr": process.stderr.read()}


if __name__ == "__main__":
    port, *options = sys.argv[1:]
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    results = {"no cluster": on_ray("scan", "d", *options, "--out", "unused")}
    cluster = start_cluster()
    results["scan"] = on_ray("scan", "d", *options, "--out", "ray-report", kill_after="ray-report/*/measures/*.json")
    results["fix"] = on_ray(
        "fix", "--strategy", "chunk", "--out", "ray-report", "--output", "ray-fixed", kill_after="*/repairs/*.json"
    )
    with s3_server(int(port)) as s3:
        s3.put("d", "bucket/d", recursive=True)
        results["s3 scan"] = on_ray("scan", "s3://bucket/d", *options, "--out", "s3://bucket/report")
        results["s3 fix"] = on_ray("fix", "--strategy", "chunk", "--out", "s3://bucket/report")
        s3.get("bucket/d-fixed", "s3-fixed", recursive=True)
    Path("results.json").write_text(json.dumps(results))
    cluster.shutdown()
