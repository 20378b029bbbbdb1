"""A list of messages, of which the assistant's are learnt. Its last answer may have a verdict: a label or a reward."""

from functools import lru_cache

from audit.core.errors import EmptyRow, TemplateFault
from audit.core.plain_turns import plain_turns
from audit.core.records import Flag, Json, Layout, Message, Row, Span
from audit.shapes.base import Shape, layout_of
from audit.shapes.builder import Builder, Example, Formatting, Loss, Passage, Shown
from audit.shapes.dialogue import SYSTEM_ROLES, Dialogue, Turn, exchange_marks, list_keeper, prompt_marks
from audit.shapes.header import CHAT_EXTRAS, MESSAGES, Found, Header, Role
from audit.shapes.parts.chat_flaws import texts_of
from audit.shapes.parts.messages import MessagesBuilder, as_list, is_trained, role_of, says_something, turns_of
from audit.shapes.parts.verdicts import VERDICT, is_verdict, judges

_REWARD = Role("reward", ("reward",), ("number", "integer"))


class Chat(Shape):
    name = "chat"
    description = "chat"
    needs: tuple[Role, ...] = (MESSAGES,)
    may_have = CHAT_EXTRAS
    is_divisible = True
    has_prompt = True

    def layout(self, header: Header, found: Found) -> Layout:
        return layout_of(self.name, found, conversational=True)

    def builder(self, layout: Layout, formatting: Formatting) -> Builder:
        return (_LabelledBuilder if "label" in layout.columns else ChatBuilder)(layout, formatting)


class JudgedChat(Chat):
    name = "kto-chat"
    description = "chats with a label for KTO"
    needs = (MESSAGES, VERDICT)
    label_is_class = False
    label_is_verdict = True
    is_divisible = False
    why_no_ids = "preference trainers need the text"

    def is_suggested(self, header: Header, found: Found) -> bool:
        return super().is_suggested(header, found) and judges(header, found["label"], found["messages"])

    def other_readings(self, header: Header, found: Found) -> list[list[str]]:
        return [] if is_verdict(found["label"]) else [["--shape", Chat.name]]


class RewardedChat(Chat):
    name = "reward-chat"
    description = "chats with a reward"
    needs = (MESSAGES, _REWARD)
    is_divisible = False


class ChatBuilder(MessagesBuilder):
    loss = Loss.ANSWERS

    def build(self, row: Row) -> Example:
        messages = row[self.columns["messages"]]
        plain = plain_turns(messages) if len(self.columns) == 1 else None
        if plain:
            variables: Json = {}
        else:
            messages, variables = self.conversation(row), self.variables(row)
        try:
            text, spans = self.chat.render_with_answers(messages, variables, plain)
        except TemplateFault as fault:
            return self.refused(messages, fault)
        if plain and spans and _take_turns(plain[0]) and plain[1][-1].strip():  # A review would find nothing.
            return Example((text,), "\n".join(plain[1]), None, spans, is_plain_chat=True)
        answers = [message for message in messages if message["role"] == "assistant"]
        trained = list(filter(is_trained, answers))
        if len(trained) < len(answers):
            spans = _trained_spans(text, spans, answers)
        example = self.reviewed(Example((text,), answers=spans), messages, variables, answers_from=0)
        if not spans and not example.flags & Flag.MALFORMED_CHAT:
            is_weightless = answers and not trained
            return example._replace(detail="every answer has weight 0" if is_weightless else "it has no assistant turn")
        return example if any(map(says_something, trained)) else example.unanswered()

    def conversation(self, row: Row) -> list[Message]:
        return self.with_system(row, self.messages(row, "messages"))

    def passages(self, row: Row) -> list[Passage]:
        return self.cell_passages(row, {"system": "context"}) + [
            passage._replace(role="answer") if role_of(message) == "assistant" and is_trained(message) else passage
            for message, passage in self.message_passages(row, "messages", self.rendered(row))
            if message.get("from") != "function_call"  # A cut call would be broken JSON.
        ]

    @property
    def judge(self) -> str | None:
        """The column that judges the last answer."""
        return self.columns.get("label") or self.columns.get("reward")

    def dialogue(self, row: Row) -> Dialogue:
        column = self.columns["messages"]
        messages = as_list(row[column])
        turns = turns_of(messages)
        if not self.judge and (prompt := _only_context(turns)):
            keeping = list_keeper(row | {column: messages}, [column], len(prompt))
            return Dialogue(column, prompt, prompt_marks(prompt), keeping, is_prompt=True)
        keeping = list_keeper(row | {column: messages}, [column], len(turns))
        return Dialogue(column, turns, exchange_marks(turns), keeping, judge=self.judge)

    def annotations(self, row: Row) -> list[Shown]:
        return [("heading", f"{self.judge} of the last answer"), ("plain", str(row[self.judge]))] if self.judge else []


@lru_cache
def _take_turns(roles: tuple[str, ...]) -> bool:
    turns = roles[1:] if roles[0] in SYSTEM_ROLES else roles
    return bool(turns) and turns == ("user", "assistant") * (len(turns) // 2)


def _only_context(turns: list[Turn]) -> list[Turn]:
    """The turns before the last answer, if they hold other answers and none of those is learnt."""
    start = max((at + 1 for at, turn in enumerate(turns) if turn.speaker != "assistant"), default=0)
    earlier = [turn.is_trained for turn in turns[:start] if turn.speaker == "assistant"]
    is_context = earlier and not any(earlier) and turns[-1].is_answer
    return [turn._replace(is_trained=True) for turn in turns[:start]] if is_context else []


def _trained_spans(text: str, spans: list[Span], answers: list[Message]) -> list[Span]:
    if len(spans) == len(answers):
        return [span for span, answer in zip(spans, answers, strict=True) if is_trained(answer)]
    # The template joins or skips some answers, so each span is known by its words.
    unwanted = [words.strip() for answer in answers if not is_trained(answer) for words in texts_of(answer)]
    return [span for span in spans if not any(words and words in text[span[0] : span[1]] for words in unwanted)]


class _LabelledBuilder(ChatBuilder):
    """The last message is the completion, and all before it the prompt."""

    loss = Loss.AFTER_PROMPT

    def build(self, row: Row) -> Example:
        column = self.columns["label"]
        if row[column] is None:
            raise EmptyRow(f"{column} is null or missing")
        messages, variables = self.conversation(row), self.variables(row)
        *prompt, last = messages
        text = self.chat.render(messages, variables)
        example = self.reviewed(Example((text,), prompt=text), messages, variables, answers_from=len(prompt))
        if last["role"] != "assistant" or not prompt:
            return example._replace(detail=f"{column} judges the last turn, which is not an answer to a prompt")
        if not is_trained(last):
            return example._replace(detail="the judged answer has weight 0")
        example = example._replace(prompt=self.chat.render(prompt, variables, prompt=True))
        return example if says_something(last) else example.unanswered()
