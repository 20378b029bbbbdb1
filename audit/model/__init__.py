"""What is known of a model without its weights: limits, tokenizer and chat template."""
