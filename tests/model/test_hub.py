"""Finding a model's files, against a hub on loopback."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

_LOOK_UP = """
import json, sys, time
time.sleep = lambda seconds: None
from audit.core.errors import AuditError
from audit.model.files import locate
from audit.model.limits import read_facts
try:
    for _ in range(2):
        files = locate(sys.argv[1], True, **json.loads(sys.argv[2]))
    facts = read_facts(files)
    names = sorted(path.name for path in files.folders[0].iterdir())
    found = {"length": facts.limits.max_length, "stop": facts.stop_ids, "files": names, "caveat": files.caveat}
    print(json.dumps(found | {"imported_client": "huggingface_hub.hf_api" in sys.modules}))
except AuditError as error:
    print(json.dumps({"error": str(error)}))
"""


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.revisions, self.requests, self.refusals, self.token = {}, [], [], None
        self.is_gated = self.is_silent = False

    def publish(self, files, revision="main", name="org/model"):
        commit = hashlib.sha1(json.dumps(files).encode()).hexdigest()
        self.revisions[name, revision] = self.revisions[name, commit] = (commit, files)
        return commit

    def look_up(self, name="org/model", env=None, **options):
        """In a process of its own, since the hub's client reads its settings once."""
        own = {"HF_ENDPOINT": f"http://127.0.0.1:{self.server_port}", "HF_HOME": "home", "AUDIT_CACHE": "cache"}
        others = {key: value for key, value in os.environ.items() if not key.startswith(("HF_", "HUGGING"))}
        variables = others | own | {"HF_HUB_DISABLE_TELEMETRY": "1"} | (env or {})
        self.requests.clear()
        command = [sys.executable, "-c", _LOOK_UP, name, json.dumps(options)]
        return json.loads(subprocess.run(command, env=variables, stdout=subprocess.PIPE, check=True).stdout)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, parts = self.server, [unquote(part) for part in urlsplit(self.path).path.split("/")[1:]]
        hub.requests.append(self.path)
        is_listing = parts[0] == "api"
        if hub.is_silent:
            return self.rfile.read()  # until the client hangs up
        if hub.is_gated and not is_listing:
            return self.answer(403, {"X-Error-Code": "GatedRepo"})
        if hub.refusals and hub.refusals[0][0] in self.path:
            return self.answer(hub.refusals.pop(0)[1], {"Retry-After": "0"})
        if hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            return self.answer(401, {})
        org, model, _, revision, *file = parts[2:] if is_listing else parts
        if (f"{org}/{model}", revision) not in hub.revisions:
            return self.answer(404, {"X-Error-Code": "RevisionNotFound"})
        commit, files = hub.revisions[f"{org}/{model}", revision]
        listing = {"id": f"{org}/{model}", "sha": commit, "siblings": [{"rfilename": name} for name in files]}
        body = json.dumps(listing if is_listing else files["/".join(file)]).encode()
        return self.answer(200, {"X-Repo-Commit": commit, "ETag": hashlib.sha1(body).hexdigest()}, body)

    do_HEAD = do_GET

    def answer(self, status, headers, body=b""):
        self.send_response(status)
        for key, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub():
    with Hub() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


OFFLINE = {"HF_HUB_OFFLINE": "1"}
CACHED = Path("home/hub/models--org--model")


def model(length, **more):
    return {"config.json": {"model_type": "gpt2", "n_positions": length}, "tokenizer.json": {}} | more


def test_a_whole_copy_costs_one_request_and_a_newer_one_is_fetched(hub):
    hub.publish(model(16, **{"generation_config.json": {"eos_token_id": [3, 4]}, "model.safetensors": 0}))
    first = hub.look_up()
    assert (first["length"], first["stop"]) == (16, [3, 4]) and "model.safetensors" not in first["files"]
    assert hub.look_up() == first | {"imported_client": False} and len(hub.requests) == 1
    hub.publish(model(32))
    assert hub.look_up()["length"] == 32
    offline = hub.look_up(env=OFFLINE)
    assert (offline["length"], offline["caveat"], hub.requests) == (32, None, [])
    hub.refusals = [("", 503)] * 9
    assert hub.look_up()["length"] == 32


def test_a_partial_copy_is_completed_or_named(hub):
    commit = hub.publish(
        model(512, **{"sentence_bert_config.json": {"max_seq_length": 384}, "chat_template.jinja": ""})
    )
    hub.look_up()
    for file in ("sentence_bert_config.json", "chat_template.jinja"):
        (CACHED / "snapshots" / commit / file).unlink()
    assert "lacks sentence_bert_config.json" in hub.look_up(env=OFFLINE)["error"]
    made_by_another_program = {"AUDIT_CACHE": "empty"}
    offline = hub.look_up(env=OFFLINE | made_by_another_program)
    assert (offline["length"], offline["caveat"]) == (512, None)  # Training would see no more.
    hub.refusals = [("", 403)] * 2
    assert "may lack files" in hub.look_up(env=made_by_another_program)["caveat"]
    whole = hub.look_up(env=made_by_another_program)
    assert (whole["length"], whole["caveat"]) == (384, None) and "chat_template.jinja" in whole["files"]


def test_cached_weights_stay_reachable_for_offline_training(hub):
    old = hub.publish(model(16))
    hub.look_up()
    (CACHED / "snapshots" / old / "model.safetensors").touch()
    hub.publish(model(32))
    assert hub.look_up()["length"] == 32 and (CACHED / "refs/main").read_text() == old


def test_an_older_copy_is_used_only_with_a_caveat(hub):
    hub.publish(model(16))
    hub.look_up()
    hub.publish(model(32))
    hub.refusals = [("resolve", 403)] * 9
    found = hub.look_up()
    assert found["length"] == 16 and "older than the hub's" in found["caveat"]


def test_a_busy_hub_is_asked_again(hub):
    hub.publish(model(16))
    hub.refusals = [("api", 429)] * 5
    assert "busy (HTTP 429)" in hub.look_up()["error"]
    hub.refusals = [("api", 429), ("api", 503), ("resolve", 503), ("resolve", 429)]
    assert hub.look_up()["length"] == 16 and not hub.refusals


def test_revisions_and_subfolders(hub):
    hub.publish(model(16, **{"small/config.json": {"n_positions": 8}}))
    commit = hub.publish(model(32), "refs/pr/1")
    assert hub.look_up(revision="refs/pr/1")["length"] == 32
    assert hub.look_up(revision=commit)["length"] == 32 and not hub.requests
    assert hub.look_up(subfolder="small/")["length"] == 8
    assert hub.look_up(revision="refs/pr/1", env=OFFLINE)["length"] == 32
    assert "no revision v9" in hub.look_up(revision="v9")["error"]
    assert "--subfolder" in hub.look_up(subfolder="large")["error"]
    assert "leads outside" in hub.look_up(subfolder="../other")["error"]


def test_an_adapter_names_the_revision_of_its_base(hub):
    hub.publish(model(16))
    hub.publish(model(32), "v2")
    adapter = {"base_model_name_or_path": "org/model", "revision": "v2"}
    hub.publish({"last/adapter_config.json": adapter}, "tuned", "org/adapter")
    assert hub.look_up("org/adapter", revision="tuned", subfolder="last")["length"] == 32


def test_a_private_model_needs_a_login(hub):
    hub.publish(model(16))
    hub.token = "made-up"
    error = hub.look_up()["error"]
    assert "HTTP 401" in error and "hf auth login" in error and "HF_TOKEN" in error
    assert hub.look_up(env={"HF_TOKEN": hub.token})["length"] == 16
    hub.publish(model(32))
    assert hub.look_up(env={"HF_TOKEN": hub.token})["length"] == 32


def test_a_gated_model_lists_its_files_and_refuses_them(hub):
    hub.publish(model(16))
    hub.is_gated = True
    assert "is gated (HTTP 403). Accept its terms" in hub.look_up()["error"]


def test_a_hub_that_never_answers_is_given_up(hub):
    hub.publish(model(16))
    hub.look_up()
    hub.is_silent = True
    assert hub.look_up()["length"] == 16
    assert "the hub cannot be reached (ReadTimeout)" in hub.look_up("org/other")["error"]


def test_offline_with_no_copy(hub):
    assert "is not in the local cache" in hub.look_up(env=OFFLINE)["error"] and not hub.requests
