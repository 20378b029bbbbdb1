"""A scan's steps and their rows, against whole training runs of ms-swift."""

import pytest

from tests.helpers import counts, write_jsonl
from tests.trainers.installed.real_steps import chats, figures, our_steps, rows_in, schedules, text
from tests.trainers.installed.test_swift import MODEL, PACKED, shared, small_model, swift
from tests.trainers.installed.tools import prepared_splits

pytestmark = pytest.mark.usefixtures("forked_workers")

__all__ = ["schedules", "shared", "small_model", "swift"]
USUAL = [*MODEL, "--dataset", "rows.jsonl", "--max_length=160", "--num_train_epochs=2", "--tuner_type=full"]
USUAL += ["--per_device_train_batch_size=2", "--gradient_accumulation_steps=2", "--dataloader_num_workers=0"]
USUAL += ["--gradient_checkpointing=false"]
RUNS = {
    "held out": ["--split_dataset_ratio=0.2", "--eval_steps=3", "--data_seed=5", "--warmup_ratio=0.3"],
    "cut, in turn": ["--truncation_strategy=right", "--train_dataloader_shuffle=false", "--dataloader_drop_last=true"],
    "grouped": ["--group_by_length=true", "--max_steps=20", "--max_epochs=2"],
    "packed": PACKED,
    "lazy": ["--lazy_tokenize=true", "--dataloader_num_workers=2"],
}


def trained(swift, action, *flags):
    return prepared_splits(swift._process, {"train": [action, *USUAL, *flags]})


@pytest.fixture
def scheduled(swift, schedules):
    write_jsonl("rows.jsonl", chats(range(23), long=(4, 11, 12)))

    def scan(action, *flags, start=()):
        result = swift.scan([*start, "swift", action, *USUAL, *flags])
        assert schedules[-1], result.report["not_checked"]
        return schedules[-1]

    return scan


@pytest.mark.parametrize("run", RUNS)
def test_steps_are_those_of_a_real_run(run, swift, scheduled):
    ours, real = scheduled("sft", *RUNS[run]), trained(swift, "sft", *RUNS[run])
    assert ours.total_steps == len(real["steps"]) > ours.steps_per_epoch
    assert our_steps(ours) == real["steps"] and figures(ours) == real["figures"] | {"total_steps": ours.total_steps}


@pytest.mark.parametrize("method", ["dpo", "orpo"])
def test_steps_through_preferences(method, swift, scheduled):
    write_jsonl("rows.jsonl", [own | {"rejected_response": "Rain."} for own in chats(range(13), long=[4])])
    ours, real = scheduled("rlhf", f"--rlhf_type={method}"), trained(swift, "rlhf", f"--rlhf_type={method}")
    twice = [[batch | {"rows": batch["rows"] * 2} for batch in step] for step in our_steps(ours)]
    assert twice == real["steps"] and figures(ours) == real["figures"]


def test_steps_through_rated_answers(swift, scheduled):
    rows = (
        [own["messages"][0], {"role": "assistant", "content": f"Fog {row}."}] for row, own in enumerate(chats(range(9)))
    )
    write_jsonl("rows.jsonl", [{"messages": own, "label": row % 2 == 0} for row, own in enumerate(rows)])
    assert our_steps(scheduled("rlhf", "--rlhf_type=kto")) == trained(swift, "rlhf", "--rlhf_type=kto")["steps"]


def test_steps_through_prompts(swift, scheduled):
    flags = ["--rlhf_type=grpo", "--reward_funcs=format", "--num_generations=2", "--max_completion_length=2"]
    assert scheduled("rlhf", *flags, "--truncation_strategy=delete").order is None  # It replaces long ones.
    write_jsonl("rows.jsonl", chats(range(7)))
    ours, real = scheduled("rlhf", *flags), trained(swift, "rlhf", *flags)
    assert rows_in(our_steps(ours)) == [[list(dict.fromkeys(step[0]))] for step in rows_in(real["steps"])]


def test_slices_of_a_document_are_sequences_of_its_row(swift, scheduled):
    write_jsonl("rows.jsonl", [{"text": text(row, row == 4)} for row in range(9)])
    ours, real = scheduled("pt", "--truncation_strategy=split"), trained(swift, "pt", "--truncation_strategy=split")
    assert [[own["ids"] for own in step] for step in our_steps(ours)] == [
        [own["ids"] for own in step] for step in real["steps"]
    ]
    assert ours.order.sequences.rows.tolist().count(4) > 1


def test_processes_share_the_rows(scheduled):
    ours = scheduled("sft", start=["NPROC_PER_NODE=2"])
    first_epochs = (rows_in(our_steps(ours, process))[: ours.steps_per_epoch] for process in range(2))
    rows = [row for steps in first_epochs for step in steps for batch in step for row in batch]
    assert ours.total_steps == 6 and sorted(rows) == sorted({*range(23)} - {4, 11, 12})


def test_a_stream_has_a_count_and_no_order(scheduled):
    ours = scheduled("sft", "--streaming=true", "--max_steps=5")
    assert (ours.total_steps, ours.order) == (5, None)


def test_rows_that_fill_no_batch_are_no_steps(swift, scheduled):
    flags = ["--per_device_train_batch_size=32", "--dataloader_drop_last=true"]
    assert "no-steps" in counts(swift.scan(["swift", "sft", *USUAL, *flags]))
