"""The lowest level of interception: a dispatch mode, below autograd, that answers each op from the rules."""
