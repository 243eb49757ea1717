"""Pure functions of a snapshot, a policy and the time."""
