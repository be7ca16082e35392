"""One module per study, each with `run` and `plan`."""
