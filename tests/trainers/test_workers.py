"""Workers under a trainer: each has a copy of its process, and a tokenizer that was compiled while it loaded."""

import sys
from pathlib import Path

import pytest

import audit
from audit.core.settings import resolve
from audit.environment.child import Child
from audit.environment.spare import spare_child
from audit.launch.command import Command
from audit.plan.plan import make_plan
from audit.trainers.parsing import spare_for
from tests.helpers import prose
from tests.trainers.awkward_chats import framed_share
from tests.trainers.installed.tools import column
from tests.trainers.parrot import ordinary_pairs, parrot_config, with_parrot  # noqa: F401
from tests.trainers.parrot_preparation import QUASAR
from tests.trainers.test_framing import doubled, lengths

pytestmark = pytest.mark.usefixtures("with_parrot")

MANY = [(f"{prompt} {prose(60, row % 50)}", answer) for row, (prompt, answer) in enumerate(ordinary_pairs(5000))]


def scan(config, **options):
    return audit.scan(config, python=sys.executable, workers=3, out=None, **options)


@pytest.mark.parametrize("can_fork", [True, False])
def test_forked_workers_load_the_trainer_once_and_threads_once_each(can_fork, monkeypatch):
    for module in ("plan.plan", "runtime.local"):
        monkeypatch.setattr(f"audit.{module}.can_fork", lambda: can_fork)
    (log := Path("loads").absolute()).mkdir()
    result = scan(parrot_config(MANY, log=str(log)))
    assert result.report["run"]["workers"] == 3 and column(result, "length") == lengths(MANY)
    assert len(list(log.iterdir())) == (1 if can_fork else 3)


def test_a_worker_that_can_get_no_copy_starts_the_trainer_itself(monkeypatch):
    monkeypatch.setattr(Child, "copy", lambda _: None)
    (log := Path("loads").absolute()).mkdir()
    assert column(scan(parrot_config(MANY, log=str(log))), "length") == lengths(MANY)
    assert len(list(log.iterdir())) > 1


def test_an_interpreter_that_was_started_early_serves_no_launch_with_variables_of_its_own():
    for variables, is_taken in (({"CUDA_VISIBLE_DEVICES": "0"}, True), ({"TZ": "Pacific/Kiritimati"}, False)):
        with spare_child(sys.executable):
            spare = spare_for(sys.executable, Command((), ("parrot",), (), ".", variables), {})
        assert bool(spare) == is_taken
        if spare:
            spare.close()


def test_a_difference_in_one_worker_has_every_row_measured_by_the_trainer():
    pairs = [*MANY[:4000], *((prompt, f"Fog.\n{QUASAR}") for prompt, _ in MANY[4000:])]
    assert column(scan(parrot_config(pairs, quirk="reads ids")), "length") == lengths(pairs, doubled)


def test_a_crash_in_one_workers_copy_is_a_clear_error():
    config = parrot_config([*MANY, ("Why?", "<|endoftext|>")], quirk="crashes")
    with pytest.raises(audit.AuditError, match=r"parrot .* stopped without an answer.* run the same command"):
        scan(config)


def test_the_tokenizer_that_was_compiled_early_does_not_serve_a_trainer_that_adds_a_token():
    pairs = [(prompt + QUASAR * (row % 2), answer) for row, (prompt, answer) in enumerate(MANY[:900])]
    config = parrot_config(pairs, adds_a_token=True, seconds_to_load=1)
    context = make_plan([config], resolve({"python": sys.executable})[0]).context
    assert context.early_engine is None and context.engine.encode([QUASAR])[0].tolist() == [50257]
    assert framed_share([config], sys.executable) == 0.5
