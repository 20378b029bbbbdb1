"""What is wrong with a conversation."""

import json
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import Any

from audit.core.quoting import shortened
from audit.core.records import Json, Message
from audit.shapes.dialogue import RESULT_ROLES, SYSTEM_ROLES

_CALL = "call"  # an assistant turn that calls a tool, or a turn that is nothing but a call
_CALL_ROLES = ("function_call", "tool_call")
_RESULTS = (*RESULT_ROLES, "observation", "tool_response", "environment")
_KNOWN = frozenset({"user", "assistant", *SYSTEM_ROLES, *_CALL_ROLES, *_RESULTS})
_CALL_MARKS = "{(<`"  # A call that is written in a turn's own text has one of these.


def first_flaw(messages: list[Message], rendered: str, needs_answer: bool) -> str | None:
    """`messages` are as the template got them, and `rendered` is what it made of them."""
    if unknown := [message["role"] for message in messages if message["role"] not in _KNOWN]:
        return f"the role {shortened(unknown[0], 40)!r} is not known"
    flaws = chain(_content_flaws(messages, rendered), _result_flaws(messages), _order_flaws(messages, needs_answer))
    return next(flaws, None)


def texts_of(message: Message) -> list[str]:
    content = message.get("content")
    if isinstance(content, str):
        return [content]
    parts = content if isinstance(content, list) else []
    return [part["text"] for part in parts if isinstance(part, dict) and isinstance(part.get("text"), str)]


def _calls(message: Message) -> list[Any]:
    calls = message.get("tool_calls") or message.get("function_call") or []
    return calls if isinstance(calls, list) else [calls]


def _function_of(call: Any) -> Json:
    function = call.get("function", call) if isinstance(call, dict) else None
    return function if isinstance(function, dict) else {}


def _kind(message: Message) -> str:
    role = str(message["role"])
    return _CALL if role in _CALL_ROLES or (role == "assistant" and _calls(message)) else role


def _content_flaws(messages: list[Message], rendered: str) -> Iterator[str]:
    for index, message in enumerate(messages):
        content = message.get("content", "")
        is_parts = isinstance(content, list) and all(isinstance(part, dict) and "type" in part for part in content)
        if message["role"] in ("user", "assistant") and not isinstance(content, str) and not is_parts:
            what = "an object" if isinstance(content, dict) else "a list" if isinstance(content, list) else "a number"
            yield f"the content of message {index} is {what}, not text: store it as a string"
        for call in _calls(message):
            if flaw := _flaw_of_call(call, rendered):
                yield f"in message {index}, {flaw}"


def _flaw_of_call(call: Any, rendered: str) -> str | None:
    function = _function_of(call)
    if not function.get("name"):
        return "a tool call has no name"
    arguments = function.get("arguments")
    if not isinstance(arguments, str) or not arguments:
        return None
    try:
        decoded = json.loads(arguments)
    except (ValueError, RecursionError):
        return "a tool call's arguments are not valid JSON"
    if isinstance(decoded, str):
        return "a tool call's arguments were encoded as JSON twice: decode them once"
    if not isinstance(decoded, dict):
        return "a tool call's arguments are not a JSON object"
    if decoded and json.dumps(arguments, ensure_ascii=False) in rendered:
        return "the template encodes a tool call's arguments a second time: store them as an object, not as JSON text"
    return None


def _result_flaws(messages: list[Message]) -> Iterator[str]:
    asker: Message = {"role": ""}  # the last message that is not a result
    made: set[str] = set()
    for index, message in enumerate(messages):
        if message["role"] not in _RESULTS:
            asker = message
            made |= {str(call["id"]) for call in _calls(message) if isinstance(call, dict) and call.get("id")}
            continue
        writes_a_call = asker["role"] == "assistant" and any(mark in str(asker.get("content")) for mark in _CALL_MARKS)
        answered = message.get("tool_call_id")
        if not (_kind(asker) == _CALL or writes_a_call) or (answered and made and str(answered) not in made):
            yield f"message {index} is the result of a call that was never made"


def _order_flaws(messages: list[Message], needs_answer: bool) -> Iterator[str]:
    kinds = list(map(_kind, messages))
    for index, (before, kind) in enumerate(pairwise(kinds), 1):
        if kind in SYSTEM_ROLES and before not in SYSTEM_ROLES:
            yield f"message {index} is a system prompt in the middle of the conversation"
        # A turn before a result may be a call that is written in its text.
        is_before_a_result = kinds[index + 1 : index + 2] and kinds[index + 1] in _RESULTS
        if kind == before and kind in ("user", "assistant") and not is_before_a_result:
            yield f"messages {index - 1} and {index} are both the {kind}'s"
    if needs_answer and kinds[-1] not in ("assistant", _CALL) and not {"assistant", _CALL}.isdisjoint(kinds):
        yield "nobody answers the last turn"
