"""The read-only dashboard of `cede run`: a JSON API, and a page that needs no build step."""
