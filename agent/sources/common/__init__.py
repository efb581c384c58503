"""What every kind of source needs: a revision's files, logins, processes and the cache."""
