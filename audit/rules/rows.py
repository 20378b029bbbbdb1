"""The rules that judge each example."""

from __future__ import annotations

import numpy as np

from audit.core.arrays import Mask
from audit.core.measurements import Columns
from audit.core.records import IGNORED_LABEL, MISSING_LABEL, Bounds, Flag
from audit.rules.base import row_rule


def _flagged(rows: Columns, flags: int) -> Mask:
    return rows["flags"] & flags > 0


def _above(rows: Columns, column: str, most: int | None) -> Mask:
    if most is None or column not in rows:
        return np.zeros(len(rows["flags"]), bool)
    return (rows[column] > most) & ~_flagged(rows, Flag.UNMEASURED)


def _outside(rows: Columns, smallest: str, largest: str, table_rows: int | None) -> Mask:
    beyond = _above(rows, largest, table_rows and table_rows - 1)
    return beyond | ((rows[smallest] < 0) & ~_flagged(rows, Flag.UNMEASURED)) if smallest in rows else beyond


@row_rule(
    name="too-long",
    severity="error",
    harmless_when_packed=True,
    title="longer than the limit",
    happens="Past a hard limit, training dies with `srcIndex < srcSelectDimSize` or `index out of range in self`. "
    "Past the trained context it runs, on positions that the model never learned. Past the trainer's limit, "
    "the end is cut off without a word.",
    why="The example, with its special tokens and template, has more tokens than the limit.",
    advice="Run `audit fix` with a strategy, or raise `--max-length` (for a target, `--max-target-length`) if the "
    "model allows it. If the trainer concatenates and re-slices examples, as Megatron and nanoGPT do, pass "
    "`--packed`.",
)
def too_long(rows: Columns, bounds: Bounds) -> Mask:
    return _above(rows, "length", bounds.max_length) | _above(rows, "target_length", bounds.max_target_length)


@row_rule(
    name="id-out-of-range",
    severity="error",
    title="an id outside the embedding",
    happens="The embedding lookup fails: `srcIndex < srcSelectDimSize` on a GPU, `index out of range in self` "
    "on a CPU.",
    why="An id is below 0 or has no row in the embedding. Tokens were added without resizing the model, or "
    "another tokenizer made the ids.",
    advice="If your script calls `resize_token_embeddings`, pass the new size as `--vocab-size`. Otherwise "
    "tokenize again with the model's tokenizer. `audit fix` sets these rows aside; it never clamps an id.",
)
def id_out_of_range(rows: Columns, bounds: Bounds) -> Mask:
    target_rows = bounds.target_embedding_rows or bounds.embedding_rows
    return _outside(rows, "min_id", "max_id", bounds.embedding_rows) | _outside(rows, "", "target_max_id", target_rows)


@row_rule(
    name="unreadable-row",
    severity="error",
    title="cannot be read",
    happens="The loader or the tokenizer raises, often only when it reaches this row.",
    why="The row is not valid JSON or CSV, has the wrong type or encoding, or holds a lone surrogate.",
    advice="Mend the row at the line given. `audit fix` sets it aside with its bytes intact.",
)
def unreadable_row(rows: Columns, bounds: Bounds) -> Mask:
    return _flagged(rows, Flag.UNREADABLE)


@row_rule(
    name="empty-example",
    severity="error",
    title="empty",
    happens="A null makes the tokenizer raise. An example with no tokens gives a loss of NaN, or a crash.",
    why="A column that the example needs is null or missing, or the example has no tokens of its own.",
    advice="Fill in or remove the row. `audit fix` sets it aside.",
)
def empty_example(rows: Columns, bounds: Bounds) -> Mask:
    return _flagged(rows, Flag.EMPTY)


@row_rule(
    name="answer-cut-off",
    severity="error",
    harmless_when_packed=True,
    title="the limit cuts the answer",
    happens="A trainer that cuts at the limit teaches the model to stop mid-answer, with no EOS. If no supervised "
    "token is left, TRL drops the row without listing it.",
    why="Supervised tokens lie past the limit. They are counted after the causal shift.",
    advice="`audit fix` shortens prompts and keeps answers whole; for stored ids, use `chunk` or `--side left`. "
    "Or raise `--max-length`, or for a target `--max-target-length`.",
)
def answer_cut_off(rows: Columns, bounds: Bounds) -> Mask:
    needed = "answer_end" if bounds.cuts_ends else "answers_need"
    past = _above(rows, needed, bounds.max_length) | _above(rows, "span_end", bounds.max_length)
    return past | _above(rows, "target_length", bounds.max_target_length)


@row_rule(
    name="no-supervised-tokens",
    severity="error",
    title="nothing to learn from",
    happens="The row costs compute and teaches nothing. A batch of such rows gives a loss of NaN.",
    why="Every label is -100, the conversation has no assistant turn, or the answer is empty.",
    advice="Add the answer, or let `audit fix` set the row aside. For prompts to generate from, pass `--shape prompt`.",
)
def no_supervised_tokens(rows: Columns, bounds: Bounds) -> Mask | None:
    if "supervised_tokens" not in rows:
        return (rows["length"] == 1) & ~_flagged(rows, Flag.EMPTY) if bounds.writes_labels and bounds.causal else None
    nothing = (rows["supervised_tokens"] == 0) | _flagged(rows, Flag.EMPTY_ANSWER)
    return np.asarray(nothing & ~_flagged(rows, Flag.UNMEASURED | Flag.EMPTY | Flag.RAGGED))


@row_rule(
    name="pair-collapses",
    severity="error",
    title="the texts to tell apart are the same",
    happens="The loss cannot prefer one to the other, so the row teaches nothing.",
    why="Chosen and rejected, or the right choice and another, have the same tokens or differ only past the limit; "
    "or a positive and a negative differ only past it.",
    advice="`audit fix` shortens what they share so that the difference fits, and sets identical pairs aside.",
)
def pair_collapses(rows: Columns, bounds: Bounds) -> Mask:
    limit = bounds.max_length if bounds.cuts_ends and not bounds.packed else None
    when_cut = _above(rows, "divergence", limit and limit - 1)
    return (_flagged(rows, Flag.SAME_SIDES) | when_cut) & ~_flagged(rows, Flag.EMPTY)


@row_rule(
    name="template-error",
    severity="error",
    title="the chat template raises",
    happens="The trainer stops while it prepares the dataset.",
    why="The template refuses the row: roles that do not alternate, a system turn, a message with no content, "
    "or content parts where it expects a string.",
    advice="Mend the row, or pass a template that accepts it with `--chat-template`. `audit fix` sets it aside.",
)
def template_error(rows: Columns, bounds: Bounds) -> Mask:
    return _flagged(rows, Flag.TEMPLATE_ERROR)


@row_rule(
    name="trainer-rejects",
    severity="error",
    title="the trainer raises on it, skips it or misreads it",
    happens="The run stops while it prepares the dataset, or goes on without the row or a part of it.",
    why="The trainer that was named does not read these columns, roles or types, or its own code refused the row. "
    "axolotl also drops all of a `completion` document that lies past 64 times the limit.",
    advice="Each row's detail names the cause. Mend the config or the columns; `audit fix` sets single rows aside.",
)
def trainer_rejects(rows: Columns, bounds: Bounds) -> Mask:
    return _flagged(rows, Flag.REJECTED | Flag.MISREAD) | _above(rows, "length", bounds.longest_kept)


@row_rule(
    name="label-out-of-range",
    severity="error",
    title="a label outside the head",
    happens="The loss fails with `t >= 0 && t < n_classes` or `Target is out of bounds`.",
    why="A label other than -100 is missing or negative, or is not below the number of classes (for token labels, "
    "the rows of the output table; for multiple choice, the number of choices). Or there are more names than classes, "
    "and this row has one of the rarest; a multi-hot list has the wrong width; or a score is NaN.",
    advice="Number the classes from 0, and pass the head's real size as `--num-labels`. `audit fix` sets these "
    "rows aside.",
)
def label_out_of_range(rows: Columns, bounds: Bounds) -> Mask:
    vocabulary = bounds.output_rows or bounds.target_embedding_rows or bounds.embedding_rows
    wrong = _outside(rows, "min_label", "max_label", bounds.num_labels if bounds.labels_are_classes else vocabulary)
    # One output is regression. A language model with no head named does not read the label at all.
    if "class_label" in rows and bounds.num_labels != 1 and (bounds.num_labels or not bounds.causal):
        labels = rows["class_label"]
        exempt = (labels == IGNORED_LABEL) | ((labels == MISSING_LABEL) & (bounds.num_labels is None))
        wrong |= _outside(rows, "class_label", "class_label", bounds.num_labels) & ~exempt
    if "label_width" in rows and (bounds.num_labels or not bounds.causal):
        widths = bounds.num_labels or rows["usual_label_width"]
        wrong |= (rows["label_width"] != widths) & ~_flagged(rows, Flag.UNMEASURED)
    return wrong | _flagged(rows, Flag.BAD_LABEL)


@row_rule(
    name="position-out-of-range",
    severity="error",
    title="a stored position outside the table",
    happens="The position lookup fails, with the same assert as a row that is too long.",
    why="The row is short enough, but its `position_ids` go past the model's hard limit.",
    advice="Count each example's positions from 0, or leave the column out.",
)
def position_out_of_range(rows: Columns, bounds: Bounds) -> Mask | None:
    if not bounds.position_rows:
        return None
    return _above(rows, "max_position", bounds.position_rows - 1) & (rows["length"] <= (bounds.crash_length or 0))


@row_rule(
    name="type-id-out-of-range",
    severity="error",
    title="a segment id outside its table",
    happens="The segment embedding lookup fails, with the same assert as a bad token id.",
    why="A `token_type_ids` value is not below the model's `type_vocab_size`, which is 1 for RoBERTa.",
    advice="Do not pass `token_type_ids` to this model, or use the model's own tokenizer.",
)
def type_id_out_of_range(rows: Columns, bounds: Bounds) -> Mask | None:
    return _outside(rows, "min_type_id", "max_type_id", bounds.type_rows) if bounds.type_rows else None


@row_rule(
    name="ragged-columns",
    severity="error",
    title="parallel columns of unequal length",
    happens="The collator or the loss fails on a shape mismatch, or labels fall on the wrong tokens.",
    why="`labels`, `attention_mask` or another column with a value for each token is not as long as `input_ids`; "
    "or a row has more or fewer tags than words.",
    advice="Tokenize or tag these rows again. If `labels` is an encoder-decoder's target, name that model with "
    "`--model`.",
)
def ragged_columns(rows: Columns, bounds: Bounds) -> Mask:
    return _flagged(rows, Flag.RAGGED) & ~_flagged(rows, Flag.EMPTY)


@row_rule(
    name="template-drops-content",
    severity="warning",
    title="the chat template leaves content out",
    happens="The model never sees that part of the row, and may learn to call tools that it was not shown.",
    why="The template ignores the row's tools, a tool call or a message's role, or strips an answer's reasoning.",
    advice="Pass a template that supports them with `--chat-template`, and train with the same one.",
)
def template_drops_content(rows: Columns, bounds: Bounds) -> Mask:
    return _flagged(rows, Flag.DROPS_CONTENT)


@row_rule(
    name="double-bos",
    severity="warning",
    title="two BOS tokens",
    happens="Training runs, on a start that the model will not see at inference.",
    why="The text already begins with BOS, and the tokenizer adds another.",
    advice="Remove BOS from the text, or tokenize with `add_special_tokens=False`.",
)
def double_bos(rows: Columns, bounds: Bounds) -> Mask:
    return _flagged(rows, Flag.DOUBLE_BOS)


@row_rule(
    name="special-token-in-text",
    severity="warning",
    title="a special token inside the text",
    happens="The characters become a control token, which can end a document or forge a turn.",
    why="The row's own text spells a special token. A leading BOS, a final EOS and masks are not counted.",
    advice="If you formatted the text yourself, this is expected. Otherwise remove the token, or set "
    "`split_special_tokens` in the tokenizer.",
)
def special_token_in_text(rows: Columns, bounds: Bounds) -> Mask:
    return _flagged(rows, Flag.SPECIAL_IN_TEXT)


@row_rule(
    name="unknown-tokens",
    severity="warning",
    title="characters outside the vocabulary",
    happens="The model sees the unknown token in their place, and cannot learn to write them.",
    why="The tokenizer has no token for some of the text.",
    advice="Replace those characters, add tokens for them, or choose a model whose vocabulary covers them.",
)
def unknown_tokens(rows: Columns, bounds: Bounds) -> Mask:
    return _flagged(rows, Flag.UNKNOWN_TOKENS)


@row_rule(
    name="foreign-token-ids",
    severity="warning",
    title="stored ids disagree with the stored text",
    happens="Training runs, on what is noise to this model.",
    why="The ids do not begin like the row's text under this tokenizer, and do not decode to words of it.",
    advice="Tokenize the text again with the model's tokenizer.",
)
def foreign_token_ids(rows: Columns, bounds: Bounds) -> Mask:
    return _flagged(rows, Flag.FOREIGN_IDS)


@row_rule(
    name="not-measured",
    severity="warning",
    title="images or audio were not counted",
    happens="The processor expands each into many tokens, so the example may be longer than reported.",
    why="The model's processor or a media library is not at hand, or the files are not: a URL is never fetched. "
    "Video is not counted, nor is audio inside a chat.",
    advice="The row's detail names what is missing: usually `--python`, `--media-dir` or the `media` extra. Otherwise "
    "pass the most tokens that a row's media can take as `--reserve`.",
)
def not_measured(rows: Columns, bounds: Bounds) -> Mask:
    return _flagged(rows, Flag.MEDIA)
