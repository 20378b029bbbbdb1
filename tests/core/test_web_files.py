"""Files at a web address, on a server on loopback that counts the bytes that it is asked for."""

import random
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import audit
from tests.helpers import GPT2, digest, prose, write_jsonl


class Files(BaseHTTPRequestHandler):
    def do_HEAD(self):
        path, _, query = self.path.partition("?")
        file = Path(path.lstrip("/"))
        if not file.is_file() or query != self.server.query:
            return self.send_error(404)
        content = file.read_bytes()
        span = [int(number) for number in re.findall(r"\d+", self.headers.get("Range", ""))]
        part = content[span[0] : span[1] + 1 if span[1:] else None] if span else content
        self.send_response(206 if span else 200)
        self.send_header("Content-Length", str(len(part)))
        self.send_header("ETag", str(file.stat().st_mtime_ns))
        if span:
            self.send_header("Content-Range", f"bytes {span[0]}-{span[0] + len(part) - 1}/{len(content)}")
        self.end_headers()
        return part

    def do_GET(self):
        if part := self.do_HEAD():
            self.server.sent.append(len(part))
            with suppress(ConnectionError):
                self.wfile.write(part)

    def log_message(self, *_):
        pass


@contextmanager
def serving(query=""):
    with ThreadingHTTPServer(("127.0.0.1", 0), Files) as server:
        server.query, server.sent = query, []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", server.sent
        finally:
            server.shutdown()


def write_parquet(name, groups, rows=3000):
    chance = random.Random(0)
    columns = {
        "input_ids": [[chance.randrange(50000) for _ in range(300)] for _ in range(rows)],
        "unused": [chance.randbytes(6000) for _ in range(rows)],
    }
    columns["labels"] = columns["input_ids"]
    pq.write_table(pa.table(columns), name, row_group_size=rows // groups, write_batch_size=64)


@pytest.mark.parametrize("groups", [1, 30])
def test_remote_parquet_is_not_fetched_over_and_over(groups):
    write_parquet("a.parquet", groups)
    with serving() as (address, sent):
        assert audit.scan(f"{address}/a.parquet", model=GPT2, workers=1).report["tokens"] == 900_000
    assert sum(sent) < 1.5 * Path("a.parquet").stat().st_size


def test_a_query_is_no_glob_and_no_part_of_the_name():
    write_jsonl("d/train.jsonl", [{"text": "short"}, {"text": prose(99)}])
    options = {"strategy": "chunk", "model": GPT2, "max_length": 32}
    audit.fix("d", output="expected", **options)
    with serving("download=true&from=a/b") as (address, _):
        result = audit.fix(f"{address}/d/train.jsonl?download=true&from=a/b", **options)
    assert Path(result.output).name == "train-fixed" and digest(result.output) == digest("expected")


def test_an_address_with_no_file():
    with serving() as (address, _), pytest.raises(audit.AuditError, match="There is nothing at"):
        audit.scan(f"{address}/b.parquet")
