"""What `plan` and `status` say. Nothing here writes rows to the store."""
