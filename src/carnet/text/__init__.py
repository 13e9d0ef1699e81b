"""What is read from prose, shell lines and structured text. It knows nothing of memories."""
