"""Each study's settings: one dataclass serves the library and the command line."""
