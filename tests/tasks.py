"""Made-up rows for the tasks whose annotations must follow a cut, and what each row means."""

import random

from tests.helpers import prose

TAG_NAMES = ["O", "B-LOC", "I-LOC", "B-PER", "I-PER"]


def tagged(size, seed=0, names=False):
    """No two entities have the same words, and some are several words long."""
    chance, words, tags = random.Random(seed), [], []
    for at, word in enumerate(prose(size, seed).split()):
        words.append(word)
        tags.append(0)
        if chance.random() < 0.3:
            first, length = chance.choice([1, 3]), chance.randint(1, 3)
            words += [f"Place{at}x{part}" for part in range(length)]
            tags += [first] + [first + 1] * (length - 1)
    return {"tokens": words, "ner_tags": [TAG_NAMES[tag] for tag in tags] if names else tags}


def entities_of(row):
    found = []
    for word, tag in zip(row["tokens"], row["ner_tags"], strict=True):
        name = tag if isinstance(tag, str) else TAG_NAMES[tag]
        if name.startswith("I-") and found:
            found[-1] += f" {word}"
        elif name != "O":
            found.append(f"{name} {word}")
    return found


def spanned(size, seed=0):
    chance, text, spans = random.Random(seed), "", []
    for part in range(1 + size // 8):
        name = chance.choice([f"Port No. {part}", f"灯塔{part}", f"São {part}\nPaulo"])
        text += f"{prose(7, seed + part)} "
        spans.append({"start": len(text), "end": len(text) + len(name), "label": "LOC"})
        text += f"{name}. "
    return {"text": text, "entities": spans}


def selected(row):
    return [row["text"][span["start"] : span["end"]] for span in row["entities"]]


def question(before, after, seed=0, answer="St. Lisbon harbour"):
    start = f"{prose(before, seed)} " if before else ""
    answers = {"text": [answer], "answer_start": [len(start)]} if answer else {"text": [], "answer_start": []}
    context = f"{start}{answer or 'fog'}, {prose(after, seed + 1)}"
    return {"id": f"q{seed}", "question": "Where is it?", "context": context, "answers": answers}


def answers_of(row):
    """The words that stand at each answer's place."""
    pairs = zip(row["answers"]["answer_start"], row["answers"]["text"], strict=True)
    return [row["context"][start : start + len(text)] for start, text in pairs]
