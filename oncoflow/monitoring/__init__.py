"""A live model's recent traffic against its reference."""
