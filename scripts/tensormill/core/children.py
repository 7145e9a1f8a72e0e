"""Worker processes that never outlive the command that started them."""

import multiprocessing
import os
import threading


def die_with_parent() -> None:
    """For a pool's initializer. An orphan would wait for ever, holding its parent's locks."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
