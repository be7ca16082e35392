"""Finding, checking and loading models; tokenisation."""
