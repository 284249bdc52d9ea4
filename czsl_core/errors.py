"""The one exception that means "the user can mend this"."""


class UserError(Exception):
    """A mistake in the input, with a message that gives the cause and the remedy.

    The command line and the app show the message alone, with no traceback.
    """
