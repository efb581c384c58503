"""The vocabulary: manifests, Applications, ignore rules, Rollouts and errors."""
