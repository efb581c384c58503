"""When work runs, and never what it does: queues, schedules, sharding, metrics and notifications."""
