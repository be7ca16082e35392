"""Asking a model: problems as its prompts and tokens, alone or in pairs."""
