"""A real control plane on loopback, for the demo, the tests and the benchmark."""

from respread.sandbox.control_plane import Sandbox
from respread.sandbox.errors import SandboxError

__all__ = ["Sandbox", "SandboxError"]
