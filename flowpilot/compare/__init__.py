"""How two outputs of the same drive differ."""
