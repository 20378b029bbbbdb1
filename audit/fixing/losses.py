"""Stops a fix that would set aside so much that the cause is more likely a setting than the rows."""

from __future__ import annotations

from collections import Counter

from audit.core.errors import Refusal
from audit.core.quoting import counted, share
from audit.core.records import Bounds
from audit.core.settings import FixSettings
from audit.fixing.manifest import FixTally
from audit.repair.policy import classes_to_keep, counts_from_one, is_most

_WAY_ON = "Nothing was written. To go on all the same, add --allow-loss."
# The likely cause, by words in the commonest reason. The first that fits is given.
_CAUSES = {
    "id-out-of-range": "Another tokenizer probably made the ids, or tokens were added: check --model and --vocab-size.",
    "label-out-of-range": "Check --num-labels, and that the classes are numbered from 0.",
    "trainer-rejects": "The config or the columns probably do not suit the trainer: `audit scan` names the cause.",
    "template-error": "The chat template probably does not suit these rows: pass the trainer's with --chat-template.",
    "empty-example": "The wrong column was probably measured: check --column.",
    "unreadable-row": "The files are probably read wrongly: check --column, --encoding and --delimiter.",
    "no-supervised-tokens": "If these are prompts to generate from, pass --shape prompt.",
    "unreadable-media": "The paths probably start from another folder: check --media-dir.",
    "media-mismatch": "The wrong column was probably read for the images: check --column images=NAME.",
    "audio-too": "Split the recordings and their transcripts at the same places.",
    "answer": "The limit is too low for these answers: raise it, or pass --cut-answers.",
    "too-long": "Raise --max-length, or use --strategy truncate or chunk.",
    "": "The limit is probably too low for this data.",
}


def refuse_heavy_loss(tally: FixTally, bounds: Bounds, settings: FixSettings) -> None:
    if settings.allow_loss:
        return
    reason = next(iter(sum(tally.file_reasons.values(), Counter[str]()).most_common(1)), ("", 0))[0]
    cause = next(cause for words, cause in _CAUSES.items() if words in reason)
    _refuse_a_lost_class(tally, bounds.num_labels, f"The commonest reason is: {reason}. {cause}")
    dropped, rows = tally.counts["dropped"], tally.counts["rows"]
    if is_most(dropped, rows):
        raise Refusal(
            f"Most of the dataset would be set aside: {dropped:,} of {counted(rows, 'row')} ({share(dropped, rows)}). "
            f"The commonest reason is: {reason}. {cause} {_WAY_ON}"
        )


def _refuse_a_lost_class(tally: FixTally, head: int | None, cause: str) -> None:
    classes = tally.classes
    to_keep = classes_to_keep(classes, head)
    lost = [key for key, rows in classes.most_common() if key in to_keep and tally.classes_lost[key] == rows]
    if head and lost and counts_from_one(classes, head):
        raise Refusal(
            f"The labels run from 1 to {head:,}, where 0 to {head - 1:,} are needed, so every row of class {head:,} "
            f"would be set aside. Subtract 1 from each label, as with --remap-labels 1=0 "
            f"--remap-labels 2=1 and so on. {_WAY_ON}"
        )
    if lost:
        raise Refusal(
            f"Every row of the class {tally.class_names[lost[0]]} would be set aside "
            f"({counted(classes[lost[0]], 'row')}). {cause} {_WAY_ON}"
        )
