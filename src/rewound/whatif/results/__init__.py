"""What a plan found, whether that passes a gate, and the notes that qualify it."""
