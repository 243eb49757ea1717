"""What a file may not exceed, and how a bad one is reported."""

MIB = 2**20
MAX_BYTES = 1024 * MIB
MAX_YAML_BYTES = 256 * MIB
MAX_DEPTH = 200
MAX_ALIASED_BYTES = 16 * MIB  # what aliases may add to one file

TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep, which is the limit"


class FileError(Exception):
    """Says what is wrong with a file, and where."""
