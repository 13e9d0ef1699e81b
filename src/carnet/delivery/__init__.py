"""What reaches an agent without its asking."""
