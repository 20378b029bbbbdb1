# mypy: disable-error-code="import-not-found"
"""Runs LLaMA-Factory's `get_dataset` on numbered rows, with the measured lengths in place of its encoding."""

from __future__ import annotations

import dataclasses
import os
import string
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial, partialmethod
from typing import Any
from unittest import mock

import datasets
import numpy as np
from llamafactory.data import converter, loader
from llamafactory.data.processor import PackedSupervisedDatasetProcessor, PretrainDatasetProcessor

from audit.trainers.inside.llamafactory_arguments import checked_arguments, not_understood
from audit.trainers.inside.stage import NotRehearsed, Stage

_LOADED, _NUMBER = "audit: loaded as", "audit: number"  # A row's number, before and after its columns are aligned.
_ALIGNED = ("_prompt", "_response", "_system", "_tools", "_images", "_videos", "_audios")
_BLANK_LINE = -1  # In place of a number: it is a row to the loader alone.
_ROWS_A_BATCH = 1 << 14
Row = dict[str, Any]


class LlamaFactoryRehearsal:
    """Most methods stand in for one of the trainer's functions, which they are given as `own`."""

    def __init__(self, setup: dict[str, Any], stage: Stage) -> None:
        self._setup, self._stage = setup, stage
        self._loading, self._first_number, self._is_remote = "", 0, False  # of the dataset that is being loaded
        self._raised: dict[int, Exception] = {}  # by the number of a row that cannot be aligned

    def run(self, template: Any, tokenizer: Any, step: str) -> None:
        self._stage.not_understood += not_understood(self._setup["values"])
        model, data, training = checked_arguments(self._setup["values"])
        stand_ins: list[tuple[Any, str, Callable[..., Any]]] = [
            (loader, "get_dataset_list", self._attributes),
            (loader, "_load_single_dataset", self._load_one),
            (loader, "load_dataset", self._numbered),
            (loader, "read_cloud_json", lambda *_: [{_LOADED: number} for number in self._remote_numbers()]),
            (loader, "load_from_disk", self._stored),
            (converter, "get_dataset_converter", self._converter),
            (loader, "split_dataset", self._split),
            (loader, "_get_dataset_processor", self._processor),
        ]
        with ExitStack() as stack:
            model.cache_dir = stack.enter_context(tempfile.TemporaryDirectory(dir=os.environ["AUDIT_SCRATCH"]))
            for module, name, stand_in in stand_ins:
                stack.enter_context(mock.patch.object(module, name, partial(stand_in, getattr(module, name))))
            in_turn = partialmethod(_map_in_turn, datasets.Dataset.map)
            stack.enter_context(mock.patch.object(datasets.Dataset, "map", in_turn))
            stack.enter_context(mock.patch.object(datasets.DatasetDict, "save_to_disk"))
            stack.enter_context(mock.patch.object(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False))
            prepared = loader.get_dataset(template, model, data, training, step, tokenizer)
            for split, part in _parts(prepared.get("train_dataset"), prepared.get("eval_dataset")):
                count = len(part) if hasattr(part, "__len__") else sum(1 for _ in part)
                self._stage.sequences[split] = self._stage.sequences.get(split, 0) + count
        has_rows = bool(self._setup["datasets"])  # Stored ids are fed as they are.
        self._stage.is_packed = has_rows and bool(data.packing) and step in ("pt", "sft")
        if self._stage.is_packed and step == "pt":  # What fills no block is lost.
            self._stage.tokens = {split: count * data.cutoff_len for split, count in self._stage.sequences.items()}

    def _attributes(self, own: Any, names: list[str], folder: str) -> list[_Named]:
        """From the entries that were read already, since the folder may be on the hub."""
        return [_Named(name, *own([name], self._setup["datasets"])) for name in names]

    def _load_one(self, own: Any, named: Any, *arguments: Any) -> Any:
        attributes = named.attributes
        self._loading, self._first_number = named.name, len(self._stage.lengths)
        self._is_remote = attributes.load_from != "file"
        if attributes.load_from not in ("file", "cloud_file"):
            attributes.load_from = "hf_hub"  # That is the copy which was measured, where there are several.
        return own(attributes, *arguments)

    def _remote_numbers(self) -> range:
        """Remote rows are not fetched again: their numbers alone go through the preparation."""
        return self._stage.numbers(self._loading, self._setup["paths"][self._loading])

    def _numbered(self, own: Any, **options: Any) -> Any:
        split = options["split"]
        if not self._is_remote:
            loaded = own(**options | {"num_proc": None})
            is_row = np.ones(loaded.info.splits.total_num_examples, bool)
            if options["path"] == "text":
                batches = own(**options | {"num_proc": None, "split": "train"}).iter(_ROWS_A_BATCH)
                is_row[:] = [bool(line.strip(string.whitespace)) for batch in batches for line in batch["text"]]
            numbers = np.full(len(is_row), _BLANK_LINE)
            numbers[is_row] = self._stage.numbers(self._loading, options["data_files"], int(is_row.sum()))
            return loaded.add_column(_LOADED, _sliced(numbers, split))
        if "+" in split or (options["streaming"] and self._setup["values"].get("val_size")):
            raise NotRehearsed(f"Which rows of {self._loading} it takes shows only on a local copy. Name its files.")
        loaded = datasets.Dataset.from_dict({_LOADED: _sliced(np.array(self._remote_numbers()), split)})
        return loaded.to_iterable_dataset() if options["streaming"] else loaded

    def _stored(self, own: Any, path: str) -> Any:
        stored = own(path)
        splits = stored if isinstance(stored, dict) else {"train": stored}
        evaluated = ["validation"] if "validation" in splits else [n for n in splits if n.startswith("validation_")]
        for name in (name for name in splits if name == "train" or name in evaluated):
            numbers = self._stage.numbers(name, self._setup["paths"].get(name, ()), len(splits[name]))
            self._stage.take("train" if name == "train" else "validation", numbers)
        return stored

    def _converter(self, own: Any, *arguments: Any) -> Callable[[Row], Row]:
        convert: Callable[[Row], Row] = (lambda row: {}) if self._is_remote else own(*arguments)
        has_sound_rows = max(self._stage.lengths[self._first_number :], default=-1) >= 0

        def convert_with_number(row: Row) -> Row:
            number = row[_LOADED]
            try:
                return {**convert(row), _NUMBER: number}
            except Exception as error:
                if self._stage.lengths[number] >= 0 or not has_sound_rows:
                    raise
                # The row has a finding of its own, and a fix needs to know the others' splits.
                self._raised[number] = error.with_traceback(None)
                return {**dict.fromkeys(_ALIGNED), _NUMBER: number}

        return convert_with_number

    def _split(self, own: Any, *arguments: Any, **options: Any) -> Any:
        training, evaluation = own(*arguments, **options)
        untaken = dict(self._raised)
        for split, part in _parts(training.get("train"), evaluation):
            for batch in part.select_columns(_NUMBER).iter(_ROWS_A_BATCH):
                self._stage.take(split, (number for number in batch[_NUMBER] if number != _BLANK_LINE))
                for number in batch[_NUMBER] if untaken else ():
                    untaken.pop(number, None)
        if untaken:  # It crashes the run, though it is in no split.
            raise next(iter(untaken.values()))
        return training, evaluation

    def _processor(self, own: Any, *arguments: Any, **options: Any) -> _CountingProcessor:
        # For neat packing, making a processor changes this method for good.
        sequence = datasets.arrow_writer.OptimizedTypedSequence
        with mock.patch.object(sequence, "__init__", sequence.__init__):
            return _CountingProcessor(own(*arguments, **options), self._stage)


@dataclasses.dataclass
class _Named:
    """A dataset's attributes, which lack its name."""

    name: str
    attributes: Any

    def __getattr__(self, key: str) -> Any:
        return getattr(self.attributes, key)


class _CountingProcessor:
    """Gives an empty sequence for each that the trainer's processor makes. That one packs ids of the right lengths."""

    def __init__(self, own: Any, stage: Stage) -> None:
        self._own, self._stage = own, stage
        self._has_no_sound_row = max(stage.lengths, default=-1) < 0
        self._bos = bool(getattr(own.tokenizer, "add_bos_token", False))

    def preprocess_dataset(self, examples: dict[str, list[Any]]) -> dict[str, list[int]]:
        own = self._own
        only_eos = 1 + self._bos if isinstance(own, PretrainDatasetProcessor) else -1
        lengths = [only_eos if number == _BLANK_LINE else self._stage.lengths[number] for number in examples[_NUMBER]]
        lengths = [length for length in lengths if length >= 0]
        count = len(lengths)
        if self._has_no_sound_row and "_prompt" in examples:
            own.preprocess_dataset(examples)  # The run ends here or just after, and these are its words.
        if count and own.data_args.packing and isinstance(own, PretrainDatasetProcessor):
            count = len(self._blocks(lengths))
        elif count and isinstance(own, PackedSupervisedDatasetProcessor):
            count = len(self._packs(lengths))
        return {"sequence": [0] * count}

    def print_data_example(self, example: Row) -> None:
        """There is nothing to show."""

    def _blocks(self, lengths: list[int]) -> Any:
        # Rows were measured one by one, each with the BOS that only a block gets here.
        tokenizer = mock.Mock(eos_token="", add_bos_token=False)
        tokenizer.return_value = {"input_ids": [bytes(length - self._bos) for length in lengths]}
        return dataclasses.replace(self._own, tokenizer=tokenizer).preprocess_dataset(_blank(len(lengths)))["input_ids"]

    def _packs(self, lengths: list[int]) -> Any:
        cut = ([0] * min(length, self._own.data_args.cutoff_len) for length in lengths)
        self._own._encode_data_example = lambda **_: (ids := next(cut), ids)
        return self._own.preprocess_dataset(_blank(len(lengths)))["input_ids"]


def _blank(count: int) -> dict[str, list[Any]]:
    """So many well-formed examples."""
    turns = [[{"content": ""}]] * count
    return defaultdict(lambda: [None] * count, _prompt=turns, _response=turns)


def _parts(training: Any, evaluation: Any) -> Iterator[tuple[str, Any]]:
    if training is not None:
        yield "train", training
    for part in evaluation.values() if isinstance(evaluation, dict) else [evaluation]:
        if part is not None:
            yield "validation", part


def _sliced(numbers: Any, split: str) -> Any:
    """Those that a split such as `train[:80%]` takes."""
    if "[" not in split and "+" not in split:
        return numbers
    instruction = datasets.ReadInstruction.from_spec(split)
    slices = instruction.to_absolute({split.replace("+", "[").partition("[")[0].strip(): len(numbers)})
    return np.concatenate([numbers[own.from_ : own.to] for own in slices])


def _map_in_turn(dataset: Any, own: Any, function: Any, num_proc: int | None = None, **options: Any) -> Any:
    """Each worker packs its own share of the rows, so the shares are kept. They need no processes, and no hashing."""
    count = max(min(num_proc or 1, len(dataset)), 1)
    shares = (dataset.shard(count, index, contiguous=True) for index in range(count))
    mapped = [own(share, function, new_fingerprint=os.urandom(8).hex(), **options) for share in shares]
    return datasets.concatenate_datasets([share for share in mapped if len(share)] or mapped[:1])
