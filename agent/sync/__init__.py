"""One plan per app, which `diff` prints and `sync` carries out."""
