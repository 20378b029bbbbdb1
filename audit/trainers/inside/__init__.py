"""What runs in a trainer's own interpreter. These files import nothing from this package."""
