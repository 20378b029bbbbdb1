"""Texts on which tokenizers tend to disagree."""

import random

_ATOMS = [
    *[
        "Step",
        "and",
        "the",
        "Harbour",
        "don't",
        "I'LL",
        "x=1;",
        "...",
        "?!",
        "_",
        "a" * 120,
        "camelCase",
        "http://a.b/c",
    ],
    *["1", "2", "2024", "3.14159", "１２", "½", "٣"],
    *[" "] * 12,
    *["  ", "   ", " " * 17, "\t", "\n", "\n\n", "\r\n", " \n ", "\u00a0", "\u3000", "\u200b", "\u2028", "\x01", "▁"],
    *[
        "Café",
        "Cafe\u0301",
        "Ünï",
        "ß",
        "İ",
        "ﬁ",
        "™",
        "…",
        "潮が満ちる",
        "한국어",
        "नमस्ते",
        "สวัสดี",
        "Привет",
        "🙂",
        "🇳🇿",
        "👩‍👧",
    ],
]


def awkward_texts(count, tokens=()):
    chance = random.Random(0)
    atoms = [*_ATOMS, *tokens]
    mixed = ("".join(chance.choices(atoms, k=chance.randrange(1, 14))) for _ in range(count))
    return ["Step  1 and  2 and  3", " ", *mixed]
