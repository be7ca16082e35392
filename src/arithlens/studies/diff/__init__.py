"""`probe diff`: what fine-tuning changed inside a model."""
