"""Tokenizers in the formats of other libraries, converted to tokenizer.json and checked against those libraries."""
