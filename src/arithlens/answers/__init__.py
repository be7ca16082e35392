"""Reading and scoring what a model wrote. No torch."""
