"""Linear probes: arrays in, tables out."""
