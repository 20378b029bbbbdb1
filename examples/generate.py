"""Writes the example datasets. Their text is synthetic, put together from the phrases below."""

from __future__ import annotations

import json
import random
from pathlib import Path

PLACES = ["the north buoy", "the harbour wall", "the outer reef", "the old pier", "the estuary", "the boathouse"]
WEATHER = ["Fog", "A light swell", "Steady rain", "A cold easterly", "Low cloud", "Bright sun", "Sleet"]
TIMES = ["before dawn", "at first light", "around noon", "at slack water", "towards evening", "after dark"]
PARTS = ["lamp", "winch", "fog horn", "rain gauge", "generator", "radio", "mooring chain", "bilge pump"]
CARE = ["cleaned", "oiled", "tested", "taken apart and dried", "checked for rust", "given a new fuse"]
VISITORS = ["Two trawlers", "A survey launch", "Some seals", "The supply boat", "A flock of terns", "Three yachts"]

chance = random.Random(7)
pick = chance.choice


def sentence() -> str:
    return pick(
        [
            f"{pick(WEATHER)} reached {pick(PLACES)} {pick(TIMES)}.",
            f"The {pick(PARTS)} was {pick(CARE)} {pick(TIMES)}.",
            f"{pick(VISITORS)} passed {pick(PLACES)}, heading {pick(['north', 'south', 'out to sea'])}.",
            f"The tide stood at {chance.randint(8, 52) / 10} metres by {pick(PLACES)}.",
        ]
    )


def paragraph() -> str:
    return " ".join(sentence() for _ in range(chance.randint(2, 6)))


def entry(day: int) -> dict[str, object]:
    paragraphs = 30 if day == 130 else max(1, round(chance.lognormvariate(1.0, 1.1)))
    return {"day": day, "text": "\n\n".join(paragraph() for _ in range(paragraphs))}


def conversation() -> dict[str, object]:
    messages = [{"role": "system", "content": "You answer questions from a lighthouse's logbook."}]
    for _ in range(max(1, round(chance.lognormvariate(0.9, 0.7)))):
        messages.append({"role": "user", "content": f"What does the log say for day {chance.randint(1, 365)}?"})
        messages.append({"role": "assistant", "content": paragraph()})
    return {"messages": messages}


def write(path: Path, lines: list[str]) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    here = Path(__file__).parent
    train = [json.dumps(entry(day)) for day in range(1, 121)]
    train[40] = json.dumps({"day": 41, "text": None})
    train[77] = train[77][:60]
    write(here / "logbook" / "train.jsonl", train)
    write(here / "logbook" / "test.jsonl", [json.dumps(entry(day)) for day in range(121, 141)])
    write(here / "chats" / "train.jsonl", [json.dumps(conversation()) for _ in range(80)])
