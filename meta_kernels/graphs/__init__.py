"""`propagate`: shape inference over FX graphs and exported programs."""
