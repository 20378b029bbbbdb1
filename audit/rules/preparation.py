"""The rules about a trainer's whole preparation: whether the run can start, and which rows each split gets."""

from audit.rules.base import Problem, SetupFacts, setup_rule


@setup_rule(
    name="trainer-refuses",
    severity="error",
    title="the trainer would not start",
    happens="The run raises before its first step.",
    why="The trainer's own checks, loading, splitting or packing failed when they were rehearsed.",
    advice="Correct the setting or the file that the trainer's words name.",
)
def trainer_refuses(setup: SetupFacts) -> Problem | None:
    return Problem(setup.refusal) if setup.refusal else None
