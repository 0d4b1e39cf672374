"""CDS Hooks."""
