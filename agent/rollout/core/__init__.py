"""The rollout decision: a pure function of what was observed, and the time."""
