"""What every router is built from: the protocol, lanes, weights, managed routes and pins."""
