"""Frames in, predictions out: geometry, model interfaces, histories, back ends, the budget and decoding."""


class ModelError(Exception):
    """A model or back end that cannot be used; the message is one line."""
