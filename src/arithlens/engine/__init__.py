"""The prefix-sharing forward pass and decoding, on a plain Hugging Face module."""
