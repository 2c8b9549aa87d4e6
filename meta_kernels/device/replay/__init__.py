"""Records a module's call once, forward and backward, and replays it for its equals and in later steps."""
