"""The errors that the command line prints without a traceback."""


class ProjectError(Exception):
    """Something that the user can fix."""


class SqlError(ProjectError):
    """D1 refused a batch."""


class NoAnswer(ProjectError):
    """No answer of D1's says whether a batch ran."""
