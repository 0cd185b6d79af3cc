"""Looking into a traced program for what would make its numbers wrong."""
