"""The one exception that means "the user can fix this"."""


class UserError(Exception):
    """A mistake in the input. The command line and the app show its message, with no traceback.

    The message gives the cause, and reads the same in Python, in the page and in a terminal.
    A remedy that names a flag goes in `hint`, which only the command line prints.
    """

    def __init__(self, *message: object, hint: str = "") -> None:
        super().__init__(*message)
        self.hint = hint
