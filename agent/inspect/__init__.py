"""What tells the user how things stand: status, explain, the traffic preview and the doctor."""
