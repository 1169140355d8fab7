import time


def wait_for(condition, timeout=40.0):
    """Polls until `condition` returns something true, and returns that."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"still {result!r} after {timeout} s: {condition}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return result
