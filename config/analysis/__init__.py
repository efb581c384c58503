"""Analysis templates, their metrics, and the conditions that judge them."""
