"""How fast is it? The clock, rounds of whole passes, and time to accuracy."""
