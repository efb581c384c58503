"""The rollout engine: a pure decision, and the loop that carries it out."""
