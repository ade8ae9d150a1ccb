"""The ranks that Lightning starts by running this command again."""

import os
import threading
import time

from lightning_utilities.core.rank_zero import rank_zero_only

_PARENT = "TOURGRAD_PARENT_PID"


def is_global_zero() -> bool:
    """Whether this process is rank 0, as far as its environment tells before a Trainer exists."""
    return getattr(rank_zero_only, "rank", 0) == 0 and os.environ.get("NODE_RANK", "0") == "0"


def follow_parent() -> bool:
    """Whether Lightning started this rank. If so, it now ends when its parent does."""
    parent = os.environ.get(_PARENT)
    if parent is None or os.environ.get("LOCAL_RANK", "0") == "0":
        os.environ[_PARENT] = str(os.getpid())
        return False

    def watch() -> None:
        while os.getppid() == int(parent):
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    return True
