"""The warnings that the model will be fed something other than what the row holds."""

from audit.core.records import Flag
from audit.rules.base import flag_rule

flag_rule(
    Flag.DOUBLE_BOS,
    name="double-bos",
    severity="warning",
    title="two BOS tokens",
    happens="Training runs, on a start that the model will not see at inference.",
    why="The text already begins with BOS, and the tokenizer adds another.",
    advice="Remove BOS from the text, or tokenize with `add_special_tokens=False`.",
)

special_token_in_text = flag_rule(
    Flag.SPECIAL_IN_TEXT,
    name="special-token-in-text",
    severity="warning",
    title="a special token inside the text",
    happens="The characters become a control token, which can end a document or forge a turn.",
    why="The row's own text spells a special token. A leading BOS, a final EOS and masks are not counted.",
    advice="If you formatted the text yourself, this is expected. Otherwise remove the token, or set "
    "`split_special_tokens` in the tokenizer.",
)

unknown_tokens = flag_rule(
    Flag.UNKNOWN_TOKENS,
    name="unknown-tokens",
    severity="warning",
    title="characters outside the vocabulary",
    happens="The model sees the unknown token in their place, and cannot learn to write them.",
    why="The tokenizer has no token for some of the text.",
    advice="Replace those characters, add tokens for them, or choose a model whose vocabulary covers them.",
)

flag_rule(
    Flag.FOREIGN_IDS,
    name="foreign-token-ids",
    severity="error",
    title="stored ids that another tokenizer made",
    happens="Training runs, on what is noise to this model.",
    why="The ids do not begin like the row's text under this tokenizer, and do not decode to words of it. Or, with no "
    "text beside them, they are framed by another tokenizer's marks, such as BERT's 101 and 102.",
    advice="Tokenize the text again with the model's tokenizer. To check the text instead of the ids, pass "
    "`--column text=NAME`.",
    usual_cause="Another tokenizer made the ids: tokenize the text again, or check --model.",
)

not_measured = flag_rule(
    Flag.MEDIA,
    name="not-measured",
    severity="warning",
    title="images, video or audio were not counted",
    happens="The processor expands each into many tokens, so the example may be longer than reported.",
    why="The model's processor is not at hand, or the files are not: a URL is never fetched. Video is counted only "
    "under a trainer that is asked, and audio inside a chat is not counted.",
    advice="The row's detail names what is missing: usually `--python`, or the trainer's config or command. Otherwise "
    "pass the most tokens that a row's media can take as `--reserve`.",
    leaves_unchecked="images and audio",
)
