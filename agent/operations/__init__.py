"""The two reconcilers. The command line and the agent do all their work through them."""
