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


def start_cluster(scratch):
    shared = ["--node-ip-address=127.0.0.1", "--num-cpus=1", "--num-gpus=0", '--resources={"TPU": 0}']
    shared += ["--object-store-memory=200000000", "--disable-usage-stats"]
    head = ["--head", "--port=6379", "--include-dashboard=false", f"--temp-dir={scratch}"]
    for own in (head, [f"--address={ADDRESS}", "--min-worker-port=20000", "--max-worker-port=21000"]):
        # Workers have no model cache and no hub, so the tokenizer must come from the driver.
        subprocess.run([RAY, "start", *own, *shared], check=True, stdout=subprocess.DEVNULL)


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
    scratch, port, *options = sys.argv[1:]
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    results = {"no cluster": on_ray("scan", "d", *options, "--out", "unused")}
    start_cluster(scratch)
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
