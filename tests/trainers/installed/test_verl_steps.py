"""A scan's steps and their rows, against the data loaders that verl's trainers make."""

import shutil

import pytest

from tests.helpers import counts
from tests.trainers.installed.real_steps import chats, figures, our_steps, rows_in, schedules, text
from tests.trainers.installed.test_swift import small_model
from tests.trainers.installed.test_verl import FILTER, PPO, SFT, prompt, shared, write

pytestmark = pytest.mark.usefixtures("forked_workers")

__all__ = ["schedules", "shared", "small_model"]
PROMPTS = [*PPO, "data.train_batch_size=4", "trainer.total_epochs=3", "data.dataloader_num_workers=0"]
CHATS = [*SFT, "data.train_batch_size=4", "trainer.total_epochs=2", "data.num_workers=0", "data.truncation=right"]


@pytest.fixture
def verl(shared, small_model):
    shutil.copytree(small_model, "model")
    asked = ([{"role": "user", "content": text(row, row == 4)}] for row in range(15))
    write("train.parquet", [prompt(row, prompt=own) for row, own in enumerate(asked)])
    write("val.parquet", [prompt(20)])
    write("chats.parquet", chats(range(15), long=[4]))
    return shared


def rows_of_steps(schedule, process=0):
    return [[row for batch in step for row in batch] for step in rows_in(our_steps(schedule, process))]


@pytest.mark.parametrize(
    "changes",
    [
        [],
        [FILTER, "data.seed=3", "data.dataloader_num_workers=1", "data.train_max_samples=13"],
        ["data.shuffle=False", "data.gen_batch_size=2", "trainer.total_training_steps=40"],
        ["trainer.use_v1=False", "data.dataloader_num_workers=2", "trainer.total_training_steps=5"],
    ],
)
def test_prompts_come_as_from_its_loader(changes, verl, schedules):
    verl.scan(words := [*PROMPTS, *changes])
    [real] = verl({"words": words, "processes": 1})
    assert rows_of_steps(schedules[-1]) == real and schedules[-1].total_steps == len(real)


@pytest.mark.parametrize(
    ("processes", "changes"), [(1, []), (2, ["data.use_dynamic_bsz=False", "data.micro_batch_size_per_gpu=1"])]
)
def test_chats_come_as_from_its_loader(processes, changes, verl, schedules):
    words = ["torchrun", f"--nproc_per_node={processes}", *CHATS[2:], *changes]
    verl.scan([*words, "trainer.save_freq=after_each_epoch", "optim.lr_warmup_steps_ratio=0.5"])
    real = verl({"words": words, "processes": processes})
    assert [rows_of_steps(schedules[-1], process) for process in range(processes)] == real
    assert list(figures(schedules[-1]).values()) == [len(real[0]), 3, None, 3, 1]


@pytest.mark.parametrize("change", ["data.train_max_samples=9", "trainer.v1.trainer_mode=colocate_async"])
def test_an_order_that_each_run_draws_anew_is_not_given(change, verl, schedules):
    verl.scan([*PROMPTS, change])
    assert schedules[-1].total_steps and schedules[-1].order is None and schedules[-1].why_no_order


def test_rows_that_fill_no_batch_are_no_steps(verl):
    for words in (PROMPTS, CHATS):
        assert "no-steps" in counts(verl.scan([*words, "data.train_batch_size=16"]))
