"""Worker processes, their pools and the messages that they exchange."""
