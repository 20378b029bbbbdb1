"""A `transformers.Trainer` that exists in this process. It is only ever asked, so nothing here imports torch."""
