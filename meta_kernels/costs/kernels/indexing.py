"""Not yet modelled beyond their results."""
