"""Whether this process was forked from one that had loaded obstore.

obstore's threads do not survive a fork, and it never starts others: its requests would hang.
"""

import os
import sys

obstore_is_stale = False


def _note_fork() -> None:
    global obstore_is_stale
    obstore_is_stale = "obstore" in sys.modules


def watch() -> None:
    os.register_at_fork(after_in_child=_note_fork)
