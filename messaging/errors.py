class MessagingError(Exception):
    """A transport problem that the user can mend; the message is one line."""
