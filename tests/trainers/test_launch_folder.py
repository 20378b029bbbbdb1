from pathlib import Path

import pytest

from audit import AuditError
from audit.launch.script import launch_in
from audit.plan.launched import is_trainer
from audit.trainers.parsing import parse_command


def test_a_missing_folder_is_not_blamed_on_the_installation():
    Path("train.sh").write_text("cd gone\npython -m verl.trainer.main_ppo")
    command = launch_in(["bash", "train.sh"], is_trainer, lambda *_: False)
    with pytest.raises(AuditError, match="gone, which is no folder"):
        parse_command(command, "verl", None, "unused:parser", {})
