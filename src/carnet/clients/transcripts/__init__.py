"""Reading what was said out of the clients' transcripts and exports."""
