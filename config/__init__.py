"""The vocabulary: manifests, Applications, ignore rules, Rollouts and errors. All of it is private."""
