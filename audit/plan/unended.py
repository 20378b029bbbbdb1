"""Finds the files of plain text in which a model that generates would never see a text end."""

from audit.formats.registry import format_of
from audit.plan.context import WorkerContext
from audit.plan.layouts import LaidOut
from audit.trainers.base import Trainer


def unended_files(laid_out: list[LaidOut], context: WorkerContext, trainer: Trainer) -> list[str]:
    """Every trainer that can be named appends EOS itself, and one that packs puts its own marks between texts."""
    stop_ids = context.bounds.stop_ids
    documents = [own for own in laid_out if _holds_documents(own)]
    if (
        trainer.name
        or context.add_eos
        or context.bounds.packed
        or not (stop_ids and documents and (engine := context.engine))
    ):
        return []
    if not set(engine.frame[1]).isdisjoint(stop_ids):
        return []
    stops = tuple(filter(None, map(engine.token, stop_ids)))
    return [own.inspection.file.name for own in documents if not any(end.endswith(stops) for end in _endings(own))]


def _holds_documents(laid_out: LaidOut) -> bool:
    """A line of a text file is seldom a whole text, so it need not end."""
    file, layout = laid_out.inspection.file, laid_out.layout
    is_plain = list(layout.columns) == ["text"] and not layout.paths
    return is_plain and (format_of(file).loading.builder or file.format) != "text" and bool(_endings(laid_out))


def _endings(laid_out: LaidOut) -> list[str]:
    name = laid_out.layout.columns["text"]
    return [end.rstrip() for column in laid_out.inspection.columns if column.name == name for end in column.samples]
