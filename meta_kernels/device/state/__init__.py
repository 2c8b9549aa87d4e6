"""What a session keeps: its log, the names of modules, and what stands in for real tensors."""
