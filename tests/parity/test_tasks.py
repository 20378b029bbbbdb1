"""Each task against its usual script, on public and made-up rows, and repaired data through a forward pass."""

import json
import sys

import pytest
import torch
from datasets import Dataset, load_dataset
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForMultipleChoice,
    AutoModelForQuestionAnswering,
    AutoModelForSequenceClassification,
    AutoModelForTokenClassification,
    AutoTokenizer,
)
from trl import KTOConfig, KTOTrainer

import audit
from tests.helpers import BERT, ROBERTA, SMOL, XLMR, chat, prose, read_jsonl, write_jsonl
from tests.parity.tools import our_ids, our_measures, tiny_llama
from tests.tasks import question, tagged

LIMIT = 48
ENCODERS = [BERT, ROBERTA, XLMR]


def tiny(kind, name=BERT, **more):
    """It crashes on anything longer than the limit."""
    config = AutoConfig.from_pretrained(name, hidden_size=8, intermediate_size=8, num_attention_heads=1, **more)
    config.num_hidden_layers, config.max_position_embeddings = 1, LIMIT + (0 if name == BERT else 2)
    return kind.from_config(config)


def fixed(rows, strategy, model=BERT, **options):
    options |= {"model": model, "max_length": LIMIT, "python": sys.executable, "overwrite": True}
    result = audit.fix(write_jsonl("long.jsonl", rows), strategy=strategy, output="fixed", **options)
    assert result.changed and not result.dropped
    return read_jsonl("fixed/long.jsonl")


def learns(model, **inputs):
    return model(**{name: torch.tensor([value]) for name, value in inputs.items()}).loss.isfinite()


def tag_features(tokenizer, row):
    """The tag goes on each word's first token."""
    encoded = tokenizer(row["tokens"], is_split_into_words=True)
    words = encoded.word_ids()
    firsts = [word if word != before else None for before, word in zip([None, *words], words, strict=False)]
    labels = [-100 if word is None else row["ner_tags"][word] for word in firsts]
    return {"input_ids": encoded["input_ids"], "labels": labels}


@pytest.mark.parametrize("name", [*ENCODERS, SMOL])
def test_tagging(name):
    tokenizer = AutoTokenizer.from_pretrained(name, **{"add_prefix_space": True} if name == ROBERTA else {})
    odd = ["", " ", "\a", "New York", " fog", "灯塔", "👩‍👧", "\u00a0", "don't", "\n", "1234"]
    rows = [tagged(90, seed) for seed in range(3)] + [{"tokens": odd, "ner_tags": [0] * len(odd)}]
    theirs = [tag_features(tokenizer, row)["input_ids"] for row in rows]
    assert our_ids(write_jsonl("data.jsonl", rows), model=name) == theirs
    features = [tag_features(tokenizer, row) for row in fixed(rows, "chunk", name)]
    assert fixed(rows, "chunk", name, emit="ids") == features
    assert max(len(own["input_ids"]) for own in features) <= LIMIT
    if name == BERT:
        model = tiny(AutoModelForTokenClassification, num_labels=5)
        assert all(learns(model, **own) for own in features)


def answer_features(tokenizer, row):
    """The tokens that hold the first answer's characters, by the tokenizer's own offsets."""
    encoded = tokenizer(row["question"].lstrip(), row["context"], return_offsets_mapping=True)
    found = [0]
    if row["answers"]["text"]:
        start = row["answers"]["answer_start"][0]
        stop = start + len(row["answers"]["text"][0])
        context = [at for at, part in enumerate(encoded.sequence_ids()) if part == 1]
        offsets = encoded["offset_mapping"]
        found = [
            max(at for at in context if offsets[at][0] <= start),
            min(at for at in context if offsets[at][1] >= stop),
        ]
    return {"input_ids": encoded["input_ids"], "start_positions": found[0], "end_positions": found[-1]}


def assert_same_answers(rows, name):
    tokenizer = AutoTokenizer.from_pretrained(name)
    theirs = [answer_features(tokenizer, row)["input_ids"] for row in rows]
    assert our_ids(write_jsonl("data.jsonl", rows), model=name) == theirs
    for strategy in ("truncate", "chunk"):
        features = [answer_features(tokenizer, row) for row in fixed(rows, strategy, name)]
        emitted = fixed(rows, strategy, name, emit="ids")
        assert [{key: row[key] for key in features[0]} for row in emitted] == features
    return features


@pytest.mark.parametrize("name", ENCODERS)
def test_questions(name):
    rows = [question(30 * seed, 60, seed, answer) for seed, answer in enumerate(["St. Lisbon", "1,990", "", "café"])]
    inside = question(50, 50, answer="unbelievably")
    inside["answers"] = {"text": ["believ"], "answer_start": [inside["answers"]["answer_start"][0] + 2]}
    features = assert_same_answers([*rows, inside], name)
    if name == BERT:
        model = tiny(AutoModelForQuestionAnswering)
        assert all(learns(model, **own) for own in features)


@pytest.mark.parametrize("name", ENCODERS)
def test_public_questions(data, name):
    assert_same_answers(json.loads((data / "squad/sample.json").read_text())["data"], name)


def test_public_tags_and_choices(data):
    tokenizer = AutoTokenizer.from_pretrained(BERT)
    words = [row["words"] for row in read_jsonl(data / "conll/sample.json")]
    assert our_ids(data / "conll/sample.json", model=BERT) == tokenizer(words, is_split_into_words=True)["input_ids"]
    assert_same_choices(tokenizer, read_jsonl(data / "swag/sample.json"))


def choice_ids(tokenizer, row, **options):
    endings = [f"{row['sent2']} {value}" for name, value in row.items() if name.startswith("ending")]
    return tokenizer([row["sent1"]] * len(endings), endings, **options)["input_ids"]


def assert_same_choices(tokenizer, rows):
    for row, (measures, at) in zip(rows, our_measures(write_jsonl("data.jsonl", rows), model=BERT), strict=True):
        assert [sequence.ids[at].tolist() for sequence in measures.sequences] == choice_ids(tokenizer, row)


def test_choices():
    tokenizer, model = AutoTokenizer.from_pretrained(BERT), tiny(AutoModelForMultipleChoice)
    rows = [
        {"sent1": "fog " * first, "sent2": "it", "ending0": f"{'reef ' * alike}lifts", "label": 0}
        | {"ending1": f"{'reef ' * alike}stays{' here' * more}"}
        for first in (3, 12, 60)
        for alike in (0, 5, 11)
        for more in (0, 9)
    ]
    assert_same_choices(tokenizer, rows)
    for row, (measures, at) in zip(rows, our_measures("data.jsonl", model=BERT), strict=True):
        for limit in range(8, 40):
            right, wrong = choice_ids(tokenizer, row, truncation=True, max_length=limit)
            # The endings are compared, since a longer one also takes more from the context.
            right, wrong = (ids[ids.index(tokenizer.sep_token_id) :] for ids in (right, wrong))
            if measures.columns["divergence"][at] >= limit:
                assert all(own == other for own, other in zip(right[:-1], wrong[:-1], strict=False)), (row, limit)
            else:
                assert right != wrong, (row, limit)
    for row in fixed(rows, "truncate"):
        assert learns(model, input_ids=choice_ids(tokenizer, row, padding=True), labels=row["label"])


def saved(model, folder):
    model.save_pretrained(folder)
    AutoTokenizer.from_pretrained(BERT).save_pretrained(folder)
    return folder


def test_embeddings():
    model = SentenceTransformer(saved(tiny(AutoModel), "encoder"), device="cpu")
    model.save("embedder")
    rows = [
        {"title": prose(9 * n + 1, n), "body": f" {prose(60, n + 9)}\n", "other": prose(70, n + 20)} for n in range(4)
    ]
    fixed(rows, "truncate", "embedder")
    dataset = load_dataset("fixed", split="train")
    features = [model.preprocess(list(dataset[column])) for column in dataset.column_names]
    for measures, at in our_measures("fixed/long.jsonl", model="embedder"):
        theirs = [own["input_ids"][at][own["attention_mask"][at] > 0].tolist() for own in features]
        assert [sequence.ids[at].tolist() for sequence in measures.sequences] == theirs
    assert MultipleNegativesRankingLoss(model)(features, None).isfinite()


def test_a_cross_encoder():
    model = CrossEncoder(saved(tiny(AutoModelForSequenceClassification, num_labels=1), "ranker"), device="cpu")
    rows = [{"query": prose(4 + 9 * n, n), "passage": prose(60, n + 9), "label": 0.5} for n in range(4)]
    pairs = [(row["query"], row["passage"]) for row in fixed(rows, "truncate", "ranker")]
    features = model.preprocess(pairs)
    theirs = [
        ids[mask > 0].tolist() for ids, mask in zip(features["input_ids"], features["attention_mask"], strict=True)
    ]
    assert our_ids("fixed/long.jsonl", model="ranker") == theirs
    assert torch.tensor(model.predict(pairs)).isfinite().all()


def assert_equals_kto(rows):
    split = [
        {"prompt": own["messages"][:-1], "completion": own["messages"][-1:], "label": own["label"]} for own in rows
    ]
    config = KTOConfig(
        "run",
        use_cpu=True,
        bf16=False,
        report_to="none",
        max_length=None,
        max_steps=1,
        per_device_train_batch_size=2,
        save_strategy="no",
    )
    models = {"model": tiny_llama(49152), "ref_model": tiny_llama(49152)}
    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    trainer = KTOTrainer(**models, args=config, train_dataset=Dataset.from_list(split), processing_class=tokenizer)
    ours = our_measures(write_jsonl("data.jsonl", rows), model=SMOL)
    theirs = [(row["prompt_ids"] + row["completion_ids"], len(row["completion_ids"])) for row in trainer.train_dataset]
    # The trainer shuffles its rows.
    assert sorted((own.ids[at].tolist(), own.columns["supervised_tokens"][at]) for own, at in ours) == sorted(theirs)
    return trainer


def test_judged_chats():
    rows = [{"messages": chat(9, 9, 40, 3, system="Be brief.", seed=seed), "label": seed > 0} for seed in range(2)]
    assert assert_equals_kto(fixed(rows, "truncate", SMOL, side="right")).train().training_loss > 0


def test_public_judged_chats(data):
    assert_equals_kto(json.loads((data / "kto_en/kto_en_demo.json").read_text()))
