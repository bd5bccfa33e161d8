"""Finding near-duplicate images, and grouping them with their patients."""
