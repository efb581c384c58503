"""What cede keeps in a cluster for each app: its record, its Lease, and people's requests."""
