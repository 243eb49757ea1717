"""Turns the API's JSON into the model's objects, reading only the fields that planning needs.

Equal input gives equal objects, and all that an API server can send decodes.
"""

from respread.kube.decode.kinds import KINDS, Decoded, DecodeError, Kind
from respread.kube.decode.ours import policy, record

__all__ = ["KINDS", "DecodeError", "Decoded", "Kind", "policy", "record"]
