"""What the engine raises. Each message is one line, fit to show to a user."""


class EngineError(Exception):
    """OpenCL cannot run this model on this device."""


class UnsupportedError(EngineError):
    """The model needs an operator, type or shape that the compiler does not cover."""
