"""Works out what an example must stay within, from the model, the trainer and the settings."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from audit.core.errors import AuditError
from audit.core.records import Bounds, Layout
from audit.core.settings import FixSettings
from audit.plan.chosen_model import ChosenModel
from audit.rules.base import RowRule
from audit.rules.registry import RULES, checked_names
from audit.shapes.registry import shape_of
from audit.tokenizing.spec import TokenizerSpec
from audit.trainers.base import RequestedLength


class _Lengths(NamedTuple):
    limit: int | None
    crash: int | None
    trained: int | None
    explanation: str


def work_out_bounds(
    model: ChosenModel, tokenizer: TokenizerSpec | None, requested: RequestedLength, has_target: bool
) -> tuple[Bounds, dict[str, str]]:
    """The bounds, and how each was worked out."""
    settings, facts, limits = model.settings, model.facts, model.facts.limits
    how = {"max_length": "no config.json", "embedding_rows": "no config.json"} | limits.explanation
    lengths = _lengths(model, tokenizer, requested, how["max_length"])
    usable = _less_reserve(lengths, settings.reserve)
    how["max_length"] = usable.explanation

    target_crash = limits.max_target_length if limits.hard_target_limit else None
    target = limits.max_target_length or (lengths.trained if facts.encoder_decoder else None)
    if asked := settings.max_target_length:
        target = min(asked, target_crash or asked)
        if target == asked:
            how["max_target_length"] = f"--max-target-length {asked:,}"
    elif target is None and has_target and not facts.encoder_decoder:
        target = usable.limit
    if settings.vocab_size:
        how["embedding_rows"] = "--vocab-size"
    return _bounds(model, usable, target, target_crash, bool(requested.tokens), lengths.trained), how


def _lengths(model: ChosenModel, tokenizer: TokenizerSpec | None, requested: RequestedLength, how: str) -> _Lengths:
    trained, crash, asked = model.facts.limits.max_length, model.facts.crash_length, requested.tokens
    if trained is None and tokenizer and tokenizer.model_max_length:
        trained = tokenizer.model_max_length
        how += f", so the tokenizer's model_max_length of {trained:,} is assumed"
    if not asked:
        return _Lengths(trained, crash, trained, how)
    if model.stand_in and asked > (crash or 0):
        trained = crash = None  # The user's limit says more about their model than a stand-in's does.
    if crash and asked > crash:
        return _Lengths(crash, crash, trained, how)
    own = f". The model's own: {how}" if trained else ""
    return _Lengths(asked, crash, trained, f"{requested.origin} {asked:,}{own}")


def _less_reserve(lengths: _Lengths, reserve: int) -> _Lengths:
    limit, crash, trained, how = lengths
    if limit is None or not reserve:
        return lengths
    if limit <= reserve:
        raise AuditError(f"--reserve {reserve:,} leaves none of {limit:,} positions. Lower it.")
    how += f"; {limit:,} - {reserve:,} reserved = {limit - reserve:,}"
    return _Lengths(limit - reserve, crash and crash - reserve, trained and trained - reserve, how)


def _bounds(
    model: ChosenModel,
    usable: _Lengths,
    target: int | None,
    target_crash: int | None,
    was_asked: bool,
    trained: int | None,
) -> Bounds:
    settings, facts = model.settings, model.facts
    return Bounds(
        max_length=usable.limit,
        max_target_length=target,
        crash_length=usable.crash,
        trained_length=usable.trained,
        target_crash_length=target_crash,
        embedding_rows=settings.vocab_size or facts.limits.embedding_rows,
        target_embedding_rows=facts.target_embedding_rows and (settings.vocab_size or facts.target_embedding_rows),
        type_rows=facts.type_rows,
        position_rows=usable.crash and facts.position_rows,
        num_labels=settings.num_labels or facts.num_labels,
        labels_are_classes=facts.labels_are_classes or bool(settings.num_labels),
        causal=facts.causal,
        ignored_rules=checked_names(settings.ignore, "--ignore"),
        packed=settings.packed,
        cut_by_trainer=was_asked or (facts.crash_length is not None and trained != facts.crash_length),
    )


def for_the_output(bounds: Bounds, repair: FixSettings, layouts: list[Layout]) -> Bounds:
    dropped = checked_names(repair.drop_rule, "--drop-rule")
    for name in dropped:
        if not isinstance(RULES[name], RowRule):
            raise AuditError(f"--drop-rule {name}: that rule is about the set-up, so it has no rows. Leave it out.")
    learns = any(shape_of(layout).learns_its_tokens for layout in layouts)
    # To ask for a rule's rows to be set aside outweighs a setting that silences it.
    ignored = tuple(name for name in bounds.ignored_rules if name not in dropped)
    return replace(bounds, writes_labels=repair.emit == "ids" and learns, dropped_rules=dropped, ignored_rules=ignored)
