"""A real, throwaway control plane on loopback, for the demo and the tests."""
