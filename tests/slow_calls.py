"""A call that another process can import."""

import os
import time


def slowly(number, caller):
    """Its inverse, and the process that made it. A negative one ends any process but the caller's."""
    time.sleep(0.02)
    if number < 0 and os.getpid() != caller:
        os._exit(1)
    return 1 / number, os.getpid()
