"""What a trace does where the code needs a tensor's values: it refuses, takes typical ones, or follows a plan."""
