"""Reading and writing the elements that index tensors and masks pick."""
