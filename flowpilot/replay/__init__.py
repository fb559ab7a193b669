"""Running drives through the pipeline's own steps, in lockstep and as fast as possible."""
