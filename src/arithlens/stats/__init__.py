"""Estimates, their intervals, and metrics. No torch."""
