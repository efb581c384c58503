"""All of cede's I/O: Git, the cluster, syncs, rollouts and the command line. Only `api` is public."""
