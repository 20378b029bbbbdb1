"""Files of stored token ids."""
