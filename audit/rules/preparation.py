"""The rules about a trainer's whole preparation: whether the run can start, and which rows each split gets."""

from audit.core.quoting import counted, listed, share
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


@setup_rule(
    name="rows-thrown-away",
    severity="warning",
    title="mixing leaves out much of a dataset",
    happens="The model never sees these rows, in any epoch.",
    why="The config mixes datasets in set shares, and stops when the first of them runs out.",
    advice="If that is not meant, concatenate the datasets, or give them shares that are nearer to their sizes.",
)
def rows_thrown_away(setup: SetupFacts) -> Problem | None:
    losses = [
        f"{lost:,} of the {counted(rows, 'row')} ({share(lost, rows)}) of {dataset}"
        for dataset, (lost, rows) in setup.thrown_away.items()
    ]
    total = sum(lost for lost, _ in setup.thrown_away.values())
    return Problem(f"The trainer throws away {'; '.join(losses[:5])}.", total) if losses else None


def whole_split_overlap(setup: SetupFacts) -> Problem | None:
    """What makes `split-overlap` an error. Its rows stay warnings, so no fix empties the training split unasked."""
    splits = [f"{split} ({counted(rows, 'example')})" for split, rows in setup.leaked_splits.items()]
    message = f"Every example of {listed(splits)} is also trained on, so its scores mean nothing. Hold other rows out."
    return Problem(message, sum(setup.leaked_splits.values()), "error") if splits else None
