"""Files that are known, by name or by first bytes, to hold no examples or none that are read."""

import os
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from audit.core import storage
from audit.core.errors import FileFault
from audit.formats.compression import COMPRESSED_ENDINGS

_MODEL_CONFIGS = "generation|tokenizer|adapter|preprocessor|processor|sentence_bert|quantize"


class Skip(NamedTuple):
    reason: str
    copied: bool = False  # whether `fix` carries the file over


def _first_match(table: list[tuple[str, Skip]], flags: int = 0) -> Callable[[str], Skip | None]:
    """Tries all the patterns at once, since a dataset may have a great many files."""
    skips = {f"row{place}": skip for place, (_, skip) in enumerate(table)}
    either = re.compile("|".join(f"(?P<row{place}>{pattern})" for place, (pattern, _) in enumerate(table)), flags)

    def skip_for(name: str) -> Skip | None:
        found = either.fullmatch(name)
        return skips[str(found.lastgroup)] if found else None

    return skip_for


_by_name = _first_match(
    [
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
    ],
    re.IGNORECASE,
)
# A cache describes the data as it was, so a copy beside the repaired data would mislead the trainer.
_TRAINER_CACHES = [
    (r"(\w+Dataset_indices|index-cache)/.*", "Megatron"),
    (r"[0-9a-f]+-\w*Dataset-([^/]*-)?(description\.txt|\w+_index\.npy)", "Megatron"),
    (r"[^/]*_indexmap_[^/]*\.npy|[0-9a-f]{32}(\.dsc|_\w*(idx|index)\.npy)", "Megatron"),
    (r"[^/]*\.idx\.(npy|info)", "NeMo"),
    (r"last_run_prepared/.*", "axolotl"),
    (r"cached_(lm|nsp|train|dev|test)_[^/.]*Tokenizer[^/]*", "transformers"),
]
trainer_cache = _first_match([(f"(.*/)?({pattern})", Skip(f"a cache of {by}")) for pattern, by in _TRAINER_CACHES])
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


def why_skipped(name: str, report_folders: tuple[str, ...] = ()) -> Skip | None:
    if _HIDDEN.search(name):
        return Skip("hidden")
    if any(name.startswith(folder) and _REPORT_FILE.fullmatch(name, len(folder)) for folder in report_folders):
        return Skip("an earlier report")
    return trainer_cache(name) or _by_name(storage.basename(name))


def may_hold_examples(name: str) -> bool:
    """For a file that is not read: anything but what is plainly code, media or bookkeeping."""
    return not _NO_EXAMPLES.fullmatch(storage.basename(name).lower())


HEAD_BYTES = 1024
_EXPORT = "Export its rows as Parquet or JSON Lines."
_LEAVE_OUT = "Leave it out with --exclude."
_UNPACK = "Unpack it first."
# First bytes, what they mean, and the remedy. Each pattern is too long for ids to match it by chance.
_HEADERS = [
    (re.compile(pattern, re.DOTALL).match, what, remedy)
    for pattern, what, remedy in [
        (rb"GGUF", "a GGUF model", "Name the training data instead, or leave the file out with --exclude."),
        (rb'.{4}\0{4}\{"[ -~]{4}', "a safetensors file", _LEAVE_OUT),
        (rb"PK\x03\x04.\0", "a zip archive, as torch.save and numpy.savez write", _EXPORT),
        (rb"\x80\x02\x8a\nl\xfc|\x80[\4\5]\x95.{5}\0{3}|\x80[\2\3](c[\w.]+\n|[\]}]q\0)", "a pickle", _EXPORT),
        (rb"\x89HDF\r\n", "an HDF5 file", _EXPORT),
        (rb"SQLite format 3", "an SQLite database", _EXPORT),
        (rb"LITPKDS", "a packed dataset of lit-gpt", _EXPORT),
        (rb"MMIDIDX\0|TNTIDX\0", "the index of a token file", "Name the .bin that it belongs to."),
        (rb"PAR1\x15", "a Parquet file", "Give it the ending .parquet."),
        (rb"ARROW1\0\0|\xff{4}..\0\0\x10\0\0\0\0\0\n\0", "an Arrow file", "Give it the ending .arrow."),
        (rb".{257}ustar[\0 ]", "a tar archive", "Give it the ending .tar."),
        (rb"\x1f\x8b\x08[\0\x08].{4}[\0\2\4][\0\3\x0a\x0b\x13\xff]", "compressed with gzip", _UNPACK),
        (rb"\x28\xb5\x2f\xfd", "compressed with zstd", _UNPACK),
        (rb"BZh[1-9]1AY&SY", "compressed with bzip2", _UNPACK),
        (rb"\xfd7zXZ\0", "compressed with xz", _UNPACK),
    ]
]
_CONTROL_BYTES = re.compile(rb"[\0-\x08\x0e-\x1f]")


class Foreign(NamedTuple):
    """A dataset that is not read. All its files are passed over, so that its metadata is not taken for rows."""

    what: str
    remedy: str = _EXPORT


_LANCE = Foreign("a Lance dataset", "Export it as Parquet: pyarrow.parquet.write_table(dataset.to_table(), path).")
_LITDATA = Foreign("a litdata dataset")
_DATATROVE = Foreign("a token file of datatrove", "Write it with MegatronDocumentTokenizer, or scan the text instead.")
_STREAMING = Foreign("an MDS shard compressed with Brotli or Snappy", "Write it as MDS: plain, zstd, gz or bz2.")
# The first group is the dataset, and also the start of the name of each of its files.
_FOREIGN_NAMES = [
    (re.compile(pattern).fullmatch, foreign)
    for pattern, foreign in [
        (r"((?:.*/)?)(_versions/\d+\.manifest|data/\w+\.lance)", _LANCE),
        (r"(.*\.lance)", _LANCE),
        (r"(.*\.ds)(\.(index|metadata|loss))?", _DATATROVE),
        (r"(.*\.mds\.(br|snappy))", _STREAMING),
    ]
]
_LITDATA_CHUNK = re.compile(r"chunk-\d+-\d+\.bin")
_LITDATA_INDEX = re.compile(rb'\s*\{\s*"chunks":\s*\[\s*\{\s*"chunk_bytes"')


def foreign_datasets(files: Iterable[tuple[str, str]]) -> dict[str, Foreign]:
    """From each file's name and path: the start of the names of each dataset's files, and what it is."""
    found: dict[str, Foreign] = {}
    for name, path in files:
        if storage.basename(name) == "index.json" and _LITDATA_INDEX.match(_head(path)):
            found[os.path.join(os.path.dirname(name), "")] = _LITDATA
        elif _LITDATA_CHUNK.fullmatch(storage.basename(name)) and _starts_with_offsets(_head(path)):
            found[name] = _LITDATA
        elif known := next(((start[1], kind) for match, kind in _FOREIGN_NAMES if (start := match(name))), None):
            found[known[0]] = known[1]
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


def refuse_other_content(head: bytes, text_too: bool = False) -> None:
    """Raises FileFault for a file whose first bytes show that it is no stream of ids."""
    for matches, what, remedy in _HEADERS:
        if matches(head):
            raise FileFault(f"is {what}, and not data that is read under this name. {remedy}")
    if _has_dated_header(head):
        raise FileFault(
            f"has a header in the manner of llm.c, with the number {int.from_bytes(head[:4], 'little')}, as its "
            f"weights, tokenizers and evaluation sets do. Only its shards of training ids are read. {_LEAVE_OUT}"
        )
    if text_too and _is_text(head):
        raise FileFault("holds text, and not ids. Give it the ending of its format, such as .jsonl or .txt.")


def _has_dated_header(head: bytes) -> bool:
    """llm.c and its forks start each file with a date and a version, and fill the rest of 1,024 bytes with zeros."""
    is_date = 2020_01_01 <= int.from_bytes(head[:4], "little") <= 2099_12_31
    return is_date and head[512:HEAD_BYTES] == bytes(512)


def _is_text(head: bytes) -> bool:
    # The last character may be cut in two.
    is_utf8 = len(head.decode(errors="ignore").encode()) >= len(head) - 3
    return len(head) >= 32 and is_utf8 and not _CONTROL_BYTES.search(head) and len(set(head)) > 8
