"""Causal methods: what changes in a model's output when a site is changed."""
