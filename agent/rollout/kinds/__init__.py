"""The kinds of rollout, each behind one protocol."""
