import time
from concurrent.futures import ThreadPoolExecutor

from wheelfit.util import literals

SOURCE = f"x = {'[' * 20}1{']' * 20}\n" * 100


class Garbage:
    """Lets another thread run when it is collected, which happens in the middle of a parse."""

    def __init__(self):
        self.cycle = self

    def __del__(self):
        time.sleep(0.0005)


def statements(depth):
    if depth:
        return statements(depth - 1)
    Garbage()
    return len(literals.parse(SOURCE).body)


def test_source_is_read_in_several_threads_at_once():
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(statements, range(60))) == [100] * 60
