"""The agent's HTTP side: probes, metrics, push webhooks and the dashboard."""
