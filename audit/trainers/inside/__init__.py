"""What runs in a trainer's own interpreter. The file of each trainer imports nothing from this package."""
