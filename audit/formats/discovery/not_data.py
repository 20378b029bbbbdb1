"""Files that are known by their names to hold no examples."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import NamedTuple

from audit.core import storage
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
