"""Reading and scoring answers. No torch."""
