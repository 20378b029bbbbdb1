"""Images and recordings: finding them, reading their headers, and asking what the model makes of them."""
