"""Waiting on a condition instead of on the clock."""

import time


def wait_for(condition, what="the condition", timeout=60):
    """Return the first true value of `condition()`. The timeout is generous: it only bounds a failure."""
    deadline = time.monotonic() + timeout
    pause = 0.01
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout:g}s for {what}; the last answer was {value!r}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.2)
    return value
