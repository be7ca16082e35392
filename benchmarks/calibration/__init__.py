"""Cases whose truth is known by construction, for benchmarks/verdicts.py and the tests."""
