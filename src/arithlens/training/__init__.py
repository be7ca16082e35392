"""LoRA and full fine-tuning."""
