"""What a write must do beyond a plain apply, and what it would give."""
