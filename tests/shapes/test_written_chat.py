"""Which texts are taken for a chat that was already rendered."""

import pytest

from audit.shapes.parts.written_chat import WrittenChats

FILLER = "word " * 300
HEADERS = [
    ("<|user|>", "<|assistant|>"),
    ("<｜User｜>", "<｜Assistant｜>"),
    ("[INST]", "[/INST]"),
    ("<start_of_turn>user\n", "<start_of_turn>model\n"),
    ("<s>user\n", "<s>assistant\n"),
    ("<bos>user\n", "<bos>assistant\n"),
    ("<<SYS>>user\n", "<<SYS>>assistant\n"),
    ("@Turn@user\n", "@Turn@assistant\n"),
    ("### Instruction\n", "\n### Response\n"),
    ("Human: ", "\nAssistant: "),
    ("USER: ", " ASSISTANT: "),
    ("Q: ", "\nA: "),
]


@pytest.mark.parametrize(("request_header", "answer_header"), HEADERS)
def test_one_marker_near_the_start_is_enough(request_header, answer_header):
    reader = WrittenChats(("@Turn@",), of_questions=True)
    text = f"{request_header}{FILLER}{answer_header}Yes."
    assert reader.is_chat(text)
    assert not reader.is_chat(f"{FILLER}\n{text}")


def test_a_letter_that_only_folds_to_ascii_names_no_speaker():
    assert not WrittenChats(()).is_chat("<|user|>Hello.<|a\u017fsistant|>Yes.")
