"""Which placeholders a group should have."""
