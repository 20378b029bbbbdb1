"""The part of the trainer in parrot.py that runs in its own process."""

import os
import re
import time
from pathlib import Path
from types import SimpleNamespace

import tokenizers

QUASAR = "Quasar"  # Its last token is in no ordinary row.


class ParrotPreparation:
    resized_to = None
    sources = ()

    def __init__(self, setup):
        self._quirk = setup["values"].get("quirk")
        stored = tokenizers.Tokenizer.from_file(setup["values"]["checkpoint"] + "/tokenizer.json")
        if setup["values"].get("adds_a_token"):
            stored.add_special_tokens([QUASAR])
        if log := setup["values"].get("log"):
            Path(log, str(os.getpid())).touch()
        time.sleep(setup["values"].get("seconds_to_load", 0))
        backend = SimpleNamespace(to_str=stored.to_str().__str__)
        self._encoder = stored.compile() if hasattr(stored, "compile") else stored
        self._rare_id = self._ids(QUASAR)[-1]
        self.tokenizer = SimpleNamespace(
            backend_tokenizer=backend,
            special_tokens_map={"eos_token": "<|endoftext|>"},
            chat_template=None,
            model_max_length=None,
            model_input_names=[],
            truncation_side="right",
        )

    def _ids(self, text):
        return list(self._encoder.encode(text).ids)

    def encode(self, dataset, row):
        quirk = self._quirk
        prompt, answer = f"Q: {row['prompt']}\n", row["completion"]
        if quirk == "crashes" and "<|endoftext|>" in answer:
            os._exit(9)
        if quirk == "forgets":
            prompt = "Q: ?\n"
        if quirk == "trims":
            answer = answer.strip()
        if quirk == "trims a copy":
            prompt = prompt.rstrip()
        is_odd = (
            (quirk == "asks" and "Observation:" in answer)
            or (quirk == "asks a copy" and "observation:" in prompt.lower())
            or (quirk == "asks unless" and "Observation:" in prompt and "Overruled" not in prompt)
            or (quirk == "compares a copy" and f"{answer} ".strip() == "None")
            or (quirk == "tests an edge" and prompt.startswith("Q: Observation:"))
            or (quirk == "searches" and re.search("Ob.*:", prompt))
            or (quirk == "counts" and len(answer) == 13)
            or (quirk == "compares" and answer == row["prompt"])
        )
        asked, answered = self._ids(prompt + "!" * bool(is_odd)), self._ids(f"A: {answer}<|endoftext|>")
        # No blank shows what is done with ids.
        if quirk == "reads ids" and self._rare_id in answered:
            answered *= 2
        if quirk == "caps":
            answered = answered[:100]
        return {"sequences": [(asked + answered, [-100] * len(asked) + answered)]}
