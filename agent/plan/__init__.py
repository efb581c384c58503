"""One plan for each app, and the reports that are made from it. Nothing here writes."""
