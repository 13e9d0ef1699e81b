"""What needs a person's judgement, and carrying that judgement out."""
