"""OpenAI's older `functions`, `function_call` and role `function`, in the form that chat templates read."""

from typing import Any

from audit.core.records import Message
from audit.shapes.cells import decoded

READS_OLDER_CALLS = "older calls are read as tool calls"  # a layout's variant


def as_tools(functions: Any) -> list[Any]:
    listed = functions if isinstance(functions, list) else [functions]
    return [_wrapped(own) if isinstance(own, dict) and "function" not in own else own for own in listed]


def with_tool_calls(message: Message) -> Message:
    if message["role"] == "function":
        return message | {"role": "tool"}
    if "function_call" not in message or message.get("tool_calls"):
        return message
    call = decoded(message["function_call"])
    if not isinstance(call, dict):
        return message
    # OpenAI stores the arguments as JSON text, and templates expect an object.
    if isinstance(arguments := decoded(call.get("arguments")), dict):
        call = call | {"arguments": arguments}
    others = {key: value for key, value in message.items() if key != "function_call"}
    return (
        {"content": ""} | others | {"tool_calls": [_wrapped(call)]}
    )  # Some templates raise on a turn without content.


def _wrapped(function: dict[str, Any]) -> dict[str, Any]:
    return {"type": "function", "function": function}
