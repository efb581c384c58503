"""Where measurements come from: a file for each provider, behind one protocol."""
