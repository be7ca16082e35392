"""Hook points, capture and its cache, and interventions."""
