"""Compares how chats are trained on with how the saved model will be prompted.

A stand-in for each form of chat is measured as any row is, by the trainer itself where one is asked. The tokenizer is
the one that the trainer has set up and will save, so its chat template is what a server would use.
"""

import json
import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from audit.core.errors import AuditError, TemplateFault
from audit.core.measurements import Measurements
from audit.core.records import Flag, Json, Layout, Message, Row
from audit.core.renderings import Mismatch, Renderings
from audit.formats.base import RowBatch
from audit.measure import stand_ins
from audit.measure.base import Measurer
from audit.measure.stand_ins import ANSWER, EARLIER_ANSWER, QUESTION, THOUGHT
from audit.pipeline.executors import PieceExecutor
from audit.plan.context import WorkerContext
from audit.plan.plan import Plan
from audit.shapes.builder import Loss, Renderer
from audit.tokenizing.engine import Engine
from audit.trainers.base import ESTIMATES

_MOST_FORMS = 64
_SWITCHES = [(name, value) for name in ("enable_thinking", "thinking") for value in (False, True)]
# Templates of reasoning models take even an empty thought out of earlier answers, on purpose.
_EARLIER_THOUGHT = re.compile(rf"<think>\s*</think>\s*(?={re.escape(EARLIER_ANSWER)})")


class _ServingTask(NamedTuple):
    layout: Layout
    rows: list[Row]
    trainer: str
    variables: Json  # that the config gives the template, and that a server is taken to be given too


def find_mismatches(plan: Plan, found: Mapping[str, Collection[str]], executor: PieceExecutor) -> Iterator[Mismatch]:
    """`found` has the stand-ins that measuring made, by the `repr` of their layout. The workers start at once."""
    trainer, values = plan.reading.trainer, plan.reading.values
    data = values.get("data")
    variables = data.get("apply_chat_template_kwargs") if isinstance(data, dict) else values.get("chat_template_kwargs")
    variables = variables if isinstance(variables, dict) else {}
    tasks = [
        _ServingTask(layout, list(map(json.loads, sorted(own)[:_MOST_FORMS])), trainer.title, variables)
        for layout in plan.layouts
        if (own := found.get(repr(layout))) and (layout.conversational or trainer.makes_chats)
    ]
    if not (tasks and plan.context.bounds.stop_ids) or ESTIMATES in plan.context.session.doubts:
        return iter(())
    return chain.from_iterable(executor.map(_mismatches_in, tasks))


def _mismatches_in(context: WorkerContext, task: _ServingTask) -> list[Mismatch]:
    from audit.tokenizing.chat import ChatTemplate  # A scan of plain text does without Jinja.

    measurer, tokenizer = context.measurer(task.layout), context.tokenizer
    assert tokenizer
    saved = tokenizer.chat_templates if measurer.asks_trainer else context.chat_templates
    if "default" not in saved:
        return []
    try:
        template = ChatTemplate(saved, tokenizer.special_tokens)
    except AuditError:  # A trainer with a format of its own never reads it.
        return []
    measured = measurer.measure(RowBatch(task.rows))
    pairs = (_Pair(measurer, measured, at, row, template, task) for at, row in enumerate(task.rows))
    return [found for pair in pairs if (found := pair.mismatch())]


class _Pair:
    """One stand-in, as it is trained on and as it is served."""

    def __init__(
        self, measurer: Measurer, measured: Measurements, at: int, row: Row, saved: Renderer, task: _ServingTask
    ) -> None:
        assert measurer.engine
        self._measurer, self._measured, self._at, self._saved, self._trainer = (
            measurer,
            measured,
            at,
            saved,
            task.trainer,
        )
        self._engine: Engine = measurer.engine
        self._prompt, self._variables = stand_ins.prompt_in(row), task.variables | _switches_in(row, measurer.layout)
        self._trained = self._engine.decode(measured.ids[at])

    def mismatch(self) -> Mismatch | None:
        if (
            self._measured.columns["flags"][self._at] & (Flag.UNMEASURED | Flag.MISREAD)
            or QUESTION not in self._trained
        ):
            return None
        if self._measurer.shape.learns_its_tokens and ANSWER not in self._trained:
            return None
        served = self._rendered([], {})
        if QUESTION not in served or self._begins_with(served):
            return None
        if self._measurer.asks_trainer and not self._is_in_the_saved_format():
            dataset = self._measurer.layout.trainer.dataset
            cause = f"{self._trainer} formats {dataset} otherwise than the chat template that it saves with the model."
        else:
            cause = "The chat template ends a prompt otherwise than it begins a trained answer."
        for name, value in _SWITCHES:
            if self._begins_with(self._rendered([], {name: value}) or served):
                cause += f" They agree if the model is served with {name}={value}."
                break
        harm = self._harm_to_the_loss(served)
        shared = len(os.path.commonprefix([self._trained, served]))  # noqa: RUF071
        return Mismatch(cause + harm, Renderings(trained=self._trained, served=served, shared=shared), bool(harm))

    def _is_in_the_saved_format(self) -> bool:
        """Up to the answer, in any of the ways that it may hold its reasoning."""
        contents = {"content": ANSWER}, {"content": f"<think>\n{THOUGHT}\n</think>\n\n{ANSWER}"}
        answers = (*contents, {"content": ANSWER, "reasoning_content": THOUGHT, "thinking": THOUGHT})
        wholes = (self._rendered([{"role": "assistant"} | own], {}) for own in answers)
        return any(ANSWER in whole and self._begins_with(whole[: whole.rindex(ANSWER)] + ANSWER) for whole in wholes)

    def _rendered(self, answer: list[Message], switch: Json) -> str:
        """Through the tokenizer and back, as the trained text came. Some templates read only content in parts."""
        messages = self._prompt + answer
        for own in (messages, [message | {"content": stand_ins.as_parts(message["content"])} for message in messages]):
            with suppress(TemplateFault):
                if QUESTION in (text := self._saved.render(own, self._variables | switch, prompt=not answer)):
                    return self._engine.decode(self._engine.encode([text], False)[0])
        return ""

    def _begins_with(self, served: str) -> bool:
        return self._comparable(self._trained).startswith(self._comparable(served))

    def _comparable(self, text: str) -> str:
        """SentencePiece puts a space before each part that a trainer encodes by itself, and a server may add BOS."""
        spec = self._engine.spec
        text = _EARLIER_THOUGHT.sub("", text).removeprefix(spec.special_tokens.get("bos_token", ""))
        return text if spec.byte_level else text.replace(" ", "")

    def _harm_to_the_loss(self, served: str) -> str:
        """Trainers find the answer by the prompt: after as many tokens, or where the two part."""
        measurer, runs, ids = self._measurer, self._measured.sequences[0].runs, self._measured.ids[self._at]
        is_the_trainers = measurer.asks_trainer or (measurer.builder and measurer.builder.loss is Loss.AFTER_PROMPT)
        if runs is None or not is_the_trainers:
            return ""
        start = int(runs.starts[runs.rows == self._at].max(initial=0)) or len(ids)
        masked, learnt = self._engine.decode(ids[:start]), self._engine.decode(ids[start:])
        is_after_the_prompt = start <= len(self._engine.encode([served], False)[0]) + 1  # A server may add BOS.
        if is_after_the_prompt and any(text in self._trained and text not in learnt for text in (THOUGHT, ANSWER)):
            return " That moves the loss mask, so the start of each answer is not learnt."
        if start > 1 and QUESTION in learnt and served.startswith(masked):
            return " That moves the loss mask, so the prompt is learnt too."
        return ""


def _switches_in(row: Row, layout: Layout) -> Json:
    switches: Json = row.get(layout.columns.get("chat_template_kwargs", "")) or {}
    return switches | {
        name: own for name, own in row.items() if name in ("enable_thinking", "thinking") and own is not None
    }
