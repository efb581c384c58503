"""What cede keeps in a cluster for each app: its record and its Lease."""
