"""The budget in sentences, for the terminal and for Markdown."""

from __future__ import annotations

from audit.core.quoting import counted, share
from audit.report.schema.budget import Budget


def _percent(fraction: float) -> str:
    return f"{fraction:.0%}"


def budget_sentences(budget: Budget) -> list[tuple[str, str]]:
    """Each with its label."""
    fed, lost, supervised = budget["tokens_fed"], budget["tokens_lost"], budget["tokens_supervised"]
    epoch = f"{counted(fed, 'token')} fed" + (f" from {budget['split']}" if budget["split"] else "")
    epoch += f", {supervised:,} supervised" if supervised is not None else ""
    epoch += f", {lost:,} lost to the limit ({share(lost, fed + lost)})" if lost else ", none lost"
    packed = f"{counted(budget['packed_steps'], 'step')} packed into {counted(budget['packed_sequences'], 'sequence')}"
    shuffled, grouped = _percent(budget["padding_share"]), _percent(budget["grouped_padding_share"])
    padded = f"{counted(budget['steps'], 'step')} with {shuffled} padding ({grouped} if grouped by length), or "
    batches = f"of {budget['batch_size']:,}: {'' if budget['resliced'] else padded}{packed}"
    advice = limit_advice(budget)
    return [("Epoch", epoch), ("Batches", batches), *([("Advice", advice)] if advice else [])]


def limit_advice(budget: Budget) -> str | None:
    if not (advised := budget["recommended"]):
        return None
    limit = f"Use --max-length {advised['max_length']}"
    limit += ", the most that the model allows: it" if advised["is_the_models_most"] else ": it"
    of_split = f" of {budget['split']}" if budget["split"] else ""
    if not advised["examples_cut"]:
        return f"{limit} holds every example{of_split}."
    cut, lost = advised["examples_cut"], advised["tokens_lost"]
    return (
        f"{limit} cuts {counted(cut, 'example')}{of_split} ({share(cut, budget['examples'])}) and loses "
        f"{counted(lost, 'token')} ({share(lost, budget['tokens_fed'] + budget['tokens_lost'])})."
    )
