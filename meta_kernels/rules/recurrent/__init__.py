"""Recurrent layers, their fused cells, and packed sequences."""
