"""A new kind of media is one file, clips.py, and one line in the list MEDIA."""

import subprocess
import sys
from pathlib import Path

import pytest

import audit
from audit.media.faults import Broken
from audit.media.registry import MEDIA
from tests.helpers import SMOL, copy_model, counts, encode, fix_checked, prose, read_jsonl, rows_with, write_jsonl
from tests.media.clips import Clips
from tests.media_files import marked

TEMPLATE = """{% for m in messages %}<|im_start|>{{ m.role }}
{% if m.content is string %}{{ m.content }}{% else %}{% for part in m.content %}\
{{ {'clip': '<file_sep>', 'still': '<repo_name>'}.get(part.type) or part.text }}{% endfor %}{% endif %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""


class Stills(Clips):
    """A second kind for the same chats, which also judges its files."""

    noun, role, usual_columns, mark, part_types = "still", "stills", ("stills",), "<still>", ("still",)
    placeholder = "<repo_name>"

    def judge(self, extent, ids):
        if extent > 1:
            raise Broken(f"a still has {extent} frames")


@pytest.fixture(autouse=True)
def _registered():
    MEDIA.append(Clips)
    yield
    del MEDIA[MEDIA.index(Clips) :]


@pytest.fixture
def options():
    Path("data/films").mkdir(parents=True)
    for frames in (1, 5, 40):
        Path(f"data/films/{frames}.clip").write_text("frame\n" * frames + "end")
    Path("data/films/cut.clip").write_text("frame\n")
    model = copy_model(SMOL, "model", {"tokens_a_frame": 3}, {"chat_template": TEMPLATE})
    return {"model": model, "max_length": 100, "workers": 1}


def row(name, question="<clip>What moves?"):
    return {"messages": marked(question, "A boat."), "clips": [f"films/{name}.clip"]}


def length_of(question):
    return len(encode(SMOL, f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\nA boat.<|im_end|>\n"))


def test_its_files_are_found_sized_and_counted(options):
    write_jsonl("data/train.jsonl", [row(1), row(5)])
    result = audit.scan("data", **options)
    assert result.examples["length"].to_list() == [length_of("What moves?") + 3 * frames for frames in (1, 5)]
    assert result.report["verdict"]["status"] == "clean"


def test_its_faults_are_reported_and_its_files_go_through_a_fix(options):
    rows = [row(5), row(5, f"{prose(200)}<clip>Well?"), row("gone"), row("cut"), row(40), row(1, "<clip><clip>Two?")]
    path = write_jsonl("data/train.jsonl", rows)
    result = audit.scan(path, **options)
    found = [rows_with(result, rule) for rule in ("unreadable-media", "image-cut-off", "media-mismatch")]
    assert found == [[2, 3], [1, 4], [5]]
    details = result.examples["detail"].gather([2, 3, 5]).to_list()
    assert details == [
        "there is no file films/gone.clip",
        "films/cut.clip: it is cut short",
        "2 placeholders for 1 clip",
    ]
    fix_checked(path, "truncate", "far/fixed", allow_loss=True, **options)
    kept, shortened = read_jsonl("far/fixed/train.jsonl")
    assert kept == rows[0] and shortened["messages"][0]["content"].count("<clip>") == 1
    assert Path("far/fixed/films/5.clip").read_bytes() == Path("data/films/5.clip").read_bytes()


def test_two_kinds_share_a_chat(options):
    MEDIA.append(Stills)
    questions = ["<clip>Is this<still> in it?", "<still>Is this<clip> in it?", "Is this in it?"]
    rows = [row(5, question) | {"stills": ["films/1.clip"]} for question in questions]
    rows += [row(1, f"<clip>{prose(200)}<still>") | {"stills": ["films/1.clip"]}, row(1) | {"stills": ["films/5.clip"]}]
    write_jsonl("data/train.jsonl", rows)
    result = audit.scan("data", **options)
    assert result.examples["length"][:3].to_list() == [length_of("Is this in it?") + 15 + 3] * 3
    assert result.examples["supervised_tokens"].n_unique() == 1
    assert (rows_with(result, "image-cut-off"), result.examples["detail"][4]) == ([3], "a still has 5 frames")
    assert "media-mismatch" not in counts(result)


def test_the_command_line_takes_its_role_and_shows_it(options):
    write_jsonl("data/train.jsonl", [{"messages": marked("<clip>What moves?"), "film": "films/5.clip"}])
    program = (
        f"import runpy, sys; sys.path.insert(0, {str(Path(__file__).parent)!r})\n"
        "from audit.media.registry import MEDIA; from clips import Clips; MEDIA.append(Clips)\n"
        "runpy.run_module('audit', run_name='__main__')"
    )
    for words in (["scan", "data", "--model", "model", "--column", "clips=film"], ["show", "train.jsonl:0"]):
        done = subprocess.run([sys.executable, "-c", program, *words], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    assert "films/5.clip: 5 frames, 15 tokens" in done.stdout
