"""Asks a model's processor what text it puts in place of an image of each size.

This file runs inside the training environment, so it imports nothing from this package.
"""

from __future__ import annotations

import importlib
from bisect import bisect_left, insort
from collections import defaultdict
from typing import Any

_BEFORE, _AFTER = "Before:", ":after"
_TRIAL_SIZES = [(640, 120), (90, 400)]


class Expander:
    def __init__(self, processor: Any) -> None:
        self._processor = processor
        self._texts = _record_texts(processor.tokenizer)
        self.placeholder = _placeholder(processor)
        # For each count that the processor predicts: the aspect ratios that it was really given, with the results.
        self._asked: defaultdict[str, list[tuple[float, str]]] = defaultdict(list)

    def description(self) -> dict[str, object]:
        return {"placeholder": self.placeholder, "expands_each_alone": self.expands_each_alone()}

    def ask(self, sizes: list[tuple[int, int]]) -> str:
        """The processor's own pass, on blank images side by side."""
        images = [importlib.import_module("PIL.Image").new("RGB", size) for size in sizes]
        self._texts.clear()
        prompt = _BEFORE + self.placeholder * len(sizes) + _AFTER
        ids = self._processor(text=[prompt], images=[images], add_special_tokens=False)["input_ids"][0]
        text = next((text for text in reversed(self._texts) if _BEFORE in text), "")
        is_the_source = list(map(int, ids)) == self._processor.tokenizer(text, add_special_tokens=False)["input_ids"]
        if not (is_the_source and text.startswith(_BEFORE) and text.endswith(_AFTER)):
            raise NotImplementedError("it does more to the text than replace each placeholder")
        return text[len(_BEFORE) : -len(_AFTER)]

    def expands_each_alone(self) -> bool:
        """Some processors give an image fewer tokens when it has company."""
        alone = "".join(self.ask([size]) for size in _TRIAL_SIZES)
        try:
            return self.ask(_TRIAL_SIZES) == alone
        except Exception:
            return False

    def answer(self, sizes: list[tuple[int, int]]) -> list[dict[str, str]]:
        groups = defaultdict(list)
        for size in sorted(sizes, key=lambda size: size[0] / size[1]):
            groups[self._predicted(size)].append(size)
        answers = {}
        for count, group in groups.items():
            for size in dict.fromkeys([group[0], group[-1], *_middles_first(group)]):
                try:
                    answers[size] = {"text": self._expansion(count, size)}
                except (ValueError, ArithmeticError) as error:
                    answers[size] = {"refusal": f"{type(error).__name__}: {error}"}
        return [answers[size] for size in sizes]

    def _predicted(self, size: tuple[int, int]) -> str:
        """The processor's count from the size alone. It leaves out the markers between tiles, so it is no answer."""
        try:
            count = self._processor._get_num_multimodal_tokens(image_sizes=[[size[1], size[0]]])
            return f"{count.num_image_tokens[0]} tokens in {count.num_image_patches}"
        except Exception:
            return str(size)

    def _expansion(self, count: str, size: tuple[int, int]) -> str:
        """Photographs come in thousands of sizes. One that lies between two with its count and one result shares it."""
        asked, aspect = self._asked[count], size[0] / size[1]
        at = bisect_left(asked, (aspect, ""))
        if 0 < at < len(asked) and asked[at - 1][1] == asked[at][1]:
            return asked[at][1]
        text = self.ask([size])
        insort(asked, (aspect, text))
        return text


def _middles_first(sizes: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """The order of a bisection, in which a few answers settle all the sizes between them."""
    if not sizes:
        return []
    middle = len(sizes) // 2
    return [sizes[middle], *_middles_first(sizes[:middle]), *_middles_first(sizes[middle + 1 :])]


def _record_texts(tokenizer: Any) -> list[str]:
    """A list that receives every text that the tokenizer is called on."""
    texts: list[str] = []
    original = type(tokenizer).__call__

    def call(self: Any, text: Any = None, *more: Any, **options: Any) -> Any:
        texts.extend(item for item in (text if isinstance(text, list) else [text]) if isinstance(item, str))
        return original(self, text, *more, **options)

    type(tokenizer).__call__ = call
    return texts


def _placeholder(processor: Any) -> str:
    """The token that the chat template writes for an image."""
    tokens = [str(token) for name in ("image_token", "boi_token") if (token := getattr(processor, name, None))]
    if not tokens:
        raise NotImplementedError("it names no image token")
    if not getattr(processor, "chat_template", None):
        return tokens[0]
    shown = processor.apply_chat_template([{"role": "user", "content": [{"type": "image"}]}], tokenize=False)
    return next((token for token in tokens if token in shown), tokens[0])


def load(folder: str, trust: bool) -> Expander:
    import transformers

    return Expander(transformers.AutoProcessor.from_pretrained(folder, trust_remote_code=trust))
