"""The user's own language model, for those who have set one up."""
