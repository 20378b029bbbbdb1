"""Each command that a page offers does what it says and no more, for every kind of task."""

import io
import json
import os
import subprocess
from contextlib import redirect_stdout
from pathlib import Path
from typing import NamedTuple

import polars as pl
import pytest
import typer.main

import audit
from audit.cli.commands import app
from audit.cli.start import Beginning
from audit.shapes.registry import SHAPES
from tests.browser import opened
from tests.helpers import BERT, GPT2, SMOL, T5, chat, copy_model, counts, digest, prose, read_jsonl, write_jsonl
from tests.media_files import WHISPER, recording
from tests.tasks import question, spanned, tagged
from tests.trainers.installed.tools import write_config

PROGRAM = typer.main.get_command(app)
OUT, PAGE = "the report", "the report/report.html"
LIMIT, LOWER = 96, 64
SIZES = (4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 30, 42, 56, 110, 150)  # in words
COPIES = ("duplicate-example", "split-overlap")


@pytest.fixture(autouse=True)
def _in_one_process(monkeypatch):
    monkeypatch.setenv("AUDIT_WORKERS", "1")


def spoken(size, seed):
    recording(f"it's data/{seed}.wav", seconds=1 + seed / 10 + size / 10)
    return {"audio": f"{seed}.wav", "sentence": prose(size, seed)}


# By shape: the model, and a row with about so many words.
TASKS = {
    "text": (GPT2, lambda size, seed: {"text": prose(size, seed)}),
    "tokens": (GPT2, lambda size, seed: {"input_ids": [100 + seed + at for at in range(size * 3 // 2)]}),
    "classification": (BERT, lambda size, seed: {"text": prose(size, seed), "label": seed % 2}),
    "prompt": (GPT2, lambda size, seed: {"prompt": prose(size, seed)}),
    "completion": (GPT2, lambda size, seed: {"prompt": prose(size, seed), "completion": " Yes."}),
    "kto": (GPT2, lambda size, seed: {"prompt": prose(size, seed), "completion": " Yes.", "label": seed % 2 == 0}),
    "preference": (GPT2, lambda size, seed: {"prompt": prose(size, seed), "chosen": " Yes.", "rejected": " No."}),
    "chat": (SMOL, lambda size, seed: {"messages": chat(size, 2, 2, 2, system="Hi", seed=seed)}),
    "kto-chat": (SMOL, lambda size, seed: {"messages": chat(size, 2, system="Hi", seed=seed), "label": seed % 2 == 0}),
    "reward-chat": (SMOL, lambda size, seed: {"messages": chat(size, 2, system="Hi", seed=seed), "reward": seed / 7}),
    "seq2seq": (T5, lambda size, seed: {"source": prose(size, seed), "target": "in brief"}),
    "tagging": (BERT, lambda size, seed: tagged(size * 2 // 5 + 3, seed)),
    "spans": (BERT, lambda size, seed: spanned(size, seed)),
    "qa": (BERT, lambda size, seed: question(3, size, seed)),
    "choices": (BERT, lambda size, seed: {"question": prose(size, seed), "choices": ["fog", "tide"], "answer": 1}),
    "embedding": (BERT, lambda size, seed: {"anchor": prose(size, seed), "positive": "fog", "negative": "tide"}),
    "speech": (WHISPER, spoken),
}


class Done(NamedTuple):
    words: list[str]
    exit_code: int
    output: str


def in_a_shell(command):
    """bash reads the line. The words that it would pass on are run in this process, which has the tokenizers."""
    script = f'audit() {{ printf "%s\\0" "$@"; }}; {command}'
    words = subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=True).stdout.split("\0")[:-1]
    with redirect_stdout(io.StringIO()) as output:
        exit_code = PROGRAM.main(words, standalone_mode=False, obj=Beginning(dict(os.environ))) or 0
    assert exit_code in (0, 1), command
    return Done(words, exit_code, output.getvalue())


def offered(page, selector=".command"):
    return list(dict.fromkeys(page.locator(f"{selector}:visible code").all_text_contents()))


def values_of(flag, words):
    return [words[at + 1] for at, word in enumerate(words) if word == flag]


def assert_does_what_it_says(command, table, limit):
    """`table` is the scan's, whose only errors are those of length."""
    earlier = {path.parent.parent: digest(path.parent.parent) for path in Path().glob("*/.audit/manifest.json")}
    words, exit_code, _ = in_a_shell(command)
    assert values_of("--out", words) == [OUT] and "--overwrite" not in words
    [output] = {path.parent.parent for path in Path().glob("*/.audit/manifest.json")} - earlier.keys()
    assert all(digest(folder) == before for folder, before in earlier.items())

    rules, repairs = values_of("--drop-rule", words), values_of("--strategy", words) != ["keep"]
    rows = {(row["file"], row["row"]): row for row in table.iter_rows(named=True)}
    removed = {place for place, row in rows.items() if set(rules) & set(row["findings"])}
    long = {place for place, row in rows.items() if row["length"] > limit} - removed
    changes = pl.read_parquet(output / ".audit/changes/*.parquet")
    assert set(changes.select("file", "row").iter_rows()) == removed | (long if repairs else set())

    again = in_a_shell(json.loads((output / ".audit/manifest.json").read_text())["next_command"])
    after = json.loads(Path("audit-report/report.json").read_text())
    found = {finding["rule"]: finding["count"] for finding in after["findings"]}
    assert after["limits"]["max_length"] == limit and not found.keys() & set(rules)
    assert after["examples_with_errors"] == found.get("too-long", 0) == (0 if repairs else len(long))
    assert exit_code == again.exit_code == int(bool(long) and not repairs)
    if "drop" not in words and after["shapes"][0]["shape"] != "speech":  # which is never cut
        assert after["examples"] >= len(rows) - len(removed)
    return output


def write_task(row_of, sizes=SIZES):
    """With a copy, and a row that is in both splits."""
    train, test = [row_of(size, seed) for seed, size in enumerate(sizes)], [row_of(9, seed) for seed in (40, 41, 42)]
    write_jsonl("it's data/train.jsonl", [*train, train[1], test[0]])
    write_jsonl("it's data/test.jsonl", test)


def try_every_command(browser, scan, chunks):
    table = scan.examples
    assert [counts(scan)[rule] for rule in COPIES] == [1, 1]
    assert table.filter(pl.col("length").is_between(LOWER + 1, LIMIT)).height
    with opened(browser, PAGE) as page:
        assert offered(page, ".command.next") == [scan.report["next_command"]]
        [alone] = offered(page, ".command.alone")
        assert {own["command"] for own in scan.report["remedies"]} == {alone}
        page.fill("#limit-number", str(LOWER))
        lower = offered(page, ".command.joined")
        for card in page.locator(".card").all():
            card.click()
            lower += offered(page, ".command.next")
        assert len(set(lower)) == 3 + chunks
        assert page.locator("#offenders tr:visible", has_text="too-long").count() == (table["length"] > LOWER).sum()
        [show] = offered(page, "#show-row .command")
    assert f"the limit is {LOWER}" in in_a_shell(show).output
    assert_does_what_it_says(alone, table, LIMIT)
    for command in lower:  # Each finds that the usual output exists.
        assert_does_what_it_says(command, table, LOWER)


@pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: shape.name)
def test_every_command_for_every_shape(browser, shape):
    model, row_of = TASKS[shape.name]
    write_task(row_of)
    scan = audit.scan("it's data", model=model, max_length=LIMIT, out=OUT)
    assert scan.report["shapes"][0]["shape"] == shape.name
    try_every_command(browser, scan, chunks=shape.is_divisible or shape.name == "tokens")


@pytest.mark.parametrize("as_launch", [False, True], ids=["config", "launch"])
def test_every_command_for_trl(browser, as_launch):
    write_task(TASKS["text"][1])
    values = {"model_name_or_path": GPT2, "dataset_name": "it's data", "max_length": LIMIT, "eval_strategy": "epoch"}
    config = write_config(values)
    dataset = ["--", "trl", "sft", "--config", str(config)] if as_launch else config
    scan = audit.scan(dataset, out=OUT)
    try_every_command(browser, scan, chunks=True)

    in_a_shell(scan.report["command"])  # A scan that sees the outputs names a free one.
    command = json.loads(Path(OUT, "report.json").read_text())["next_command"]
    output = assert_does_what_it_says(command, scan.examples, LIMIT)
    assert f"--output {output} " in command


def test_copies_and_overlap_go_in_one_command_that_keeps_the_readers_choices(browser):
    write_task(TASKS["text"][1])
    scan = audit.scan("it's data", model=GPT2, out=OUT)
    assert scan.ok and all(rule in scan.report["next_command"] for rule in COPIES)
    assert scan.report["next_command"] in str(scan) and scan.report["next_command"] in scan.to_markdown()
    with opened(browser, PAGE) as page:
        assert page.is_hidden("#nothing-to-repair")
        assert offered(page, "[data-offer] .command") == [scan.report["next_command"]]
        assert_does_what_it_says(scan.report["next_command"], scan.examples, 1024)
        page.fill("#limit-number", str(LOWER))
        page.click("[data-strategy=truncate]")
        [both] = offered(page, ".command.next")
        page.uncheck("[value=duplicate-example]")
        [one] = offered(page, ".command.next")
    assert all(word in both for word in (*COPIES, "truncate")) and [rule in one for rule in COPIES] == [False, True]
    for command in (both, one):
        assert_does_what_it_says(command, scan.examples, LOWER)


def test_a_card_that_cannot_tell_its_figures_offers_to_count_them(browser):
    write_task(TASKS["chat"][1])
    audit.scan("it's data", model=SMOL, out=OUT)
    with opened(browser, PAGE) as page:
        assert offered(page, ".command.count") == []
        page.fill("#limit-number", str(LOWER))
        assert "–" in page.inner_text("[data-strategy=chunk] .pairs")
        [count] = offered(page, ".command.count")
    assert f"none over {LOWER} tokens" in in_a_shell(count).output and not list(Path().glob("*-fixed"))


def test_reasoning_that_is_stripped_offers_to_split_the_turns(browser):
    answers = ("<think>\nhm\n</think>\n\nFog.", "<think>\nso\n</think>\n\nTide.")
    turns = [turn for answer in answers for turn in (("user", "Why?"), ("assistant", answer))]
    row = {"messages": [{"role": role, "content": content} for role, content in turns]}
    Path("t.jinja").write_text(
        "{% for m in messages %}<|im_start|>{{ m.role }}\n"
        "{{ m.content if loop.last else m.content.split('</think>')[-1] }}"
        "<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )
    scan = audit.scan(write_jsonl("a.jsonl", [row, row]), model=SMOL, chat_template="t.jinja")
    assert counts(scan)["reasoning-stripped"] == 2
    with opened(browser) as page:
        page.check("[value=reasoning-stripped]")
        [command] = offered(page, "[data-offer] .command")
    assert "--split-turns" in command and in_a_shell(command).exit_code == 0
    assert [len(own["messages"]) for own in read_jsonl("a-fixed/a.jsonl")] == [2, 4]


def test_copies_go_even_where_they_are_most_of_the_rows():
    scan = audit.scan(write_jsonl("a.jsonl", [{"text": "fog"}] * 20), model=GPT2, out=OUT)
    assert_does_what_it_says(scan.report["next_command"], scan.examples, 1024)


def test_no_command_would_empty_the_training_split(browser):
    for split in ("train", "test"):
        write_jsonl(f"d/{split}.jsonl", [{"text": prose(9, seed)} for seed in range(5)])
    report = audit.scan("d", model=GPT2).report
    assert report["remedies"] == [] and report["next_command"].startswith("audit scan")
    assert "split-overlap" in report["next_does"]


def test_a_file_that_the_loader_cannot_read_is_converted():
    Path("a.csv").write_bytes("text\ncafé au lait, très chaud\n".replace(",", "").encode("utf-16"))
    scan = audit.scan("a.csv", model=GPT2)
    assert not scan.ok and in_a_shell(scan.report["next_command"]).exit_code == 0
    assert audit.scan("a-fixed", model=GPT2).ok


@pytest.mark.parametrize("rule", ["special-id-out-of-range", "content-left-out"])
def test_errors_that_no_repair_mends_are_not_called_nothing(browser, rule):
    rows = [{"prompt": prose(20, seed), "completion": " Yes."} for seed in range(9)]
    if rule == "content-left-out":
        rows, model = [row | {"context": prose(40, seed)} for seed, row in enumerate(rows)], GPT2
    else:
        model = copy_model(GPT2, "model", config={"pad_token_id": 60_000})
    assert rule in counts(audit.scan(write_jsonl("a.jsonl", rows), model=model))
    with opened(browser) as page:
        for limit in ("1024", "512", "16"):
            page.fill("#limit-number", limit)
            assert page.is_hidden("#nothing-to-repair") and rule in page.inner_text("#strategies .does")
            in_a_shell(*offered(page, ".command.next"))
