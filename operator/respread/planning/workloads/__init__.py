"""From pods to groups: owners, the policies that select them, their rules and protections."""
