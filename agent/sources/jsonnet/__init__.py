"""Jsonnet, evaluated by go-jsonnet in a child process with limits on time and memory."""
