"""The level above autograd and autocast: a dispatch key that sees a composite op before it is opened."""
