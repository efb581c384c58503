"""`cede doctor`: what rollouts have left behind in a cluster, whoever ran them."""
