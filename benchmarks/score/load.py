"""Other load on the host: load.py FLAG leaves two processes for each CPU, which are nobody's children.

They sleep while the file FLAG is empty, spin once it is not, and end when it is gone, or after a minute.
"""

import os
import sys
import time
from contextlib import suppress

if __name__ == "__main__":
    deadline = time.monotonic() + 60
    for _ in range(2 * len(os.sched_getaffinity(0))):
        if os.fork() == 0:
            with suppress(FileNotFoundError):
                while time.monotonic() < deadline:
                    if not os.path.getsize(sys.argv[1]):
                        time.sleep(0.02)
            break
