"""Install every pinned program now, so that no test spends its time limit on a download."""

import sys

from respread.sandbox.binaries import binaries, tool
from respread.sandbox.errors import SandboxError

if __name__ == "__main__":
    try:
        print(binaries(), tool("helm"), sep="\n")
    except SandboxError as error:
        sys.exit(f"Error: {error}")
