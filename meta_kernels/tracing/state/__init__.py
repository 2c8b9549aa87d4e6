"""What a trace keeps: its log, the names of modules, and how to put the user's objects back."""
