"""Files that are known, by name or by first bytes, to hold no examples or none that are read."""

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from audit.core import storage
from audit.formats.compression import COMPRESSED_ENDINGS
from audit.formats.not_ids import EXPORT, HEAD_BYTES

_MODEL_CONFIGS = "generation|tokenizer|adapter|preprocessor|processor|sentence_bert|quantize"


class Skip(NamedTuple):
    reason: str
    copied: bool = False  # whether `fix` carries the file over


_NAMES = [
    (r"(cache-.*|indices)\.arrow", Skip("a cache file of datasets")),
    (r"_(common_)?metadata", Skip("an index of Parquet row groups")),
    (r"(dataset_infos?|dataset_dict|state)\.json", Skip("describes the dataset", True)),
    (r"(pytorch_model|adapter_model|training_args).*\.bin|.*\.safetensors", Skip("model weights")),
    (r".*\.gguf", Skip("a GGUF model")),
    (
        rf"(({_MODEL_CONFIGS})_)?config\.json|(tokenizer|special_tokens_map|added_tokens|vocab|modules)\.json"
        r"|chat_template\.json|(vocab|merges)\.txt|.*\.(model|jinja)|.*\.index\.json",
        Skip("a model or tokenizer file", True),
    ),
    (r"(readme|licen[cs]e|copying|notice|citation)(\.(md|txt|markdown|rst|cff))?", Skip("documentation", True)),
]
_BY_NAME = [(re.compile(pattern, re.IGNORECASE), skip) for pattern, skip in _NAMES]
# A cache describes the data as it was, so a copy beside the repaired data would mislead the trainer.
_TRAINER_CACHES = [
    (r"(\w+Dataset_indices|index-cache)/.*", "Megatron"),
    (r"[0-9a-f]+-\w*Dataset-([^/]*-)?(description\.txt|\w+_index\.npy)", "Megatron"),
    (r"[^/]*_indexmap_[^/]*\.npy|[0-9a-f]{32}(\.dsc|_\w*(idx|index)\.npy)", "Megatron"),
    (r"[^/]*\.idx\.(npy|info)", "NeMo"),
    (r"last_run_prepared/.*", "axolotl"),
    (r"cached_(lm|nsp|train|dev|test)_[^/.]*Tokenizer[^/]*", "transformers"),
]
_BY_PATH = [(re.compile(f"(.*/)?({pattern})"), Skip(f"a cache of {by}")) for pattern, by in _TRAINER_CACHES]
_HIDDEN = re.compile(r"(^|/)(\.|__)")
_REPORT_FILE = re.compile(r"report\.(json|html)|summary\.md|examples/.*")
# Beside tables these are notes. Among other text files they are data.
NOTES = re.compile(r".*\.(md|markdown)|(.*/)?(notes?|changelog|authors|requirements|todo)\.txt", re.IGNORECASE)
_NO_EXAMPLES = re.compile(
    r".*\.(jpe?g|png|gif|webp|bmp|tiff?|svg|ico|wav|mp3|flac|ogg|opus|m4a|mp4|avi|mov|mkv|webm|pdf|rst|bib|cff|html"
    r"|pyc?|ipynb|sh|bat|ya?ml|toml|cfg|ini|lock|log|md5|sha\d*|crc|dvc|idx|index|faiss)"
    r"|meta\.pkl|makefile|dockerfile|thumbs\.db|changelog|authors|version|(md5|sha\d*)sums|_(started|committed)_.*"
)


def split_ending(name: str) -> tuple[str, str]:
    """`a.jsonl.gz` gives `a` and `.jsonl`."""
    stem, ending = os.path.splitext(name)
    if ending.lower() in COMPRESSED_ENDINGS:
        stem, ending = os.path.splitext(stem)
    return stem, ending.lower()


def trainer_cache(name: str) -> Skip | None:
    return next((skip for pattern, skip in _BY_PATH if pattern.fullmatch(name)), None)


def why_skipped(name: str, report_folders: tuple[str, ...] = ()) -> Skip | None:
    if _HIDDEN.search(name):
        return Skip("hidden")
    if any(name.startswith(folder) and _REPORT_FILE.fullmatch(name, len(folder)) for folder in report_folders):
        return Skip("an earlier report")
    base = storage.basename(name)
    return trainer_cache(name) or next((skip for pattern, skip in _BY_NAME if pattern.fullmatch(base)), None)


def may_hold_examples(name: str) -> bool:
    """For a file that is not read: anything but what is plainly code, media or bookkeeping."""
    return not _NO_EXAMPLES.fullmatch(storage.basename(name).lower())


# Datasets that are not read: what each is, and the remedy.
_LANCE = ("a Lance dataset", "Export it as Parquet: pyarrow.parquet.write_table(dataset.to_table(), path).")
_LITDATA = ("a litdata dataset", EXPORT)
_DATATROVE = ("a token file of datatrove", "Write it with MegatronDocumentTokenizer, or scan the text instead.")
_STREAMING = ("an MDS shard compressed with Brotli or Snappy", "Write it as MDS: plain, zstd, gz or bz2.")
# The first group is the dataset, and also the start of the name of each of its files.
_FOREIGN_NAMES = [
    (re.compile(r"((?:.*/)?)(_versions/\d+\.manifest|data/\w+\.lance)"), _LANCE),
    (re.compile(r"(.*\.lance)"), _LANCE),
    (re.compile(r"(.*\.ds)(\.(index|metadata|loss))?"), _DATATROVE),
    (re.compile(r"(.*\.mds\.(br|snappy))"), _STREAMING),
]
_LITDATA_CHUNK = re.compile(r"chunk-\d+-\d+\.bin")
_LITDATA_INDEX = re.compile(rb'\s*\{\s*"chunks":\s*\[\s*\{\s*"chunk_bytes"')


def foreign_datasets(files: Iterable[tuple[str, str]]) -> dict[str, tuple[str, str]]:
    """From each file's name and path: the start of the names of each dataset's files, and what it is."""
    found: dict[str, tuple[str, str]] = {}
    for name, path in files:
        if storage.basename(name) == "index.json" and _LITDATA_INDEX.match(_head(path)):
            found[os.path.join(os.path.dirname(name), "")] = _LITDATA
        elif _LITDATA_CHUNK.fullmatch(storage.basename(name)) and _starts_with_offsets(_head(path)):
            found[name] = _LITDATA
        else:
            found |= {start[1]: what for pattern, what in _FOREIGN_NAMES if (start := pattern.fullmatch(name))}
    folders = tuple(start for start in found if start[-1:] in ("", "/"))
    return {start: foreign for start, foreign in found.items() if start in folders or not start.startswith(folders)}


def _starts_with_offsets(head: bytes) -> bool:
    """A count, and then so many offsets and one more, of which the first points just past them."""
    return int.from_bytes(head[4:8], "little") == 4 * int.from_bytes(head[:4], "little") + 8


def _head(path: str) -> bytes:
    try:
        return storage.read_bytes(path, HEAD_BYTES)
    except OSError:
        return b""
