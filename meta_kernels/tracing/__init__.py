"""`trace`: symbolic sizes, branches on them, and isolation of the user's objects, on the virtual GPU."""
