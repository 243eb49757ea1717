"""The commands and their rendering."""
