"""The `probe` command."""
