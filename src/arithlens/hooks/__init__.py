"""Hook points, capture and the cache."""
