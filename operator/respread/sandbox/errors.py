"""What the sandbox raises."""


class SandboxError(Exception):
    """The sandbox cannot do what was asked. The message names the cause."""
