"""Whether a live object is doing its job. These are pure functions of what is live."""
