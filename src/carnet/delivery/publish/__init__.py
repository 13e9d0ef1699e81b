"""`publish`: writing a project's memories into its repository, as rule files for any client."""
