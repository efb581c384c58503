"""Runs an ApplicationSet's generators and templates. To the registry a set is an app that defines apps."""
