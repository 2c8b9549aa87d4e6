"""jaxtyping's annotations as specifications."""
