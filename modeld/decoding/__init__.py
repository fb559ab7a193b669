"""From a network's output vector to messages."""
