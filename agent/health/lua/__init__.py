"""The child process in which health scripts run."""
