"""Who there is and what they may do, as the hub's database has it."""
