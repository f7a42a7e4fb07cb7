"""Makes the simulator's threads take turns, each running from one barrier to the next.

Left alone they fight for the GIL while it polls them, which is many times slower. The order is shuffled at
every barrier, so a missing one gives wrong values.
"""

import random
import threading

import numpy as np
from numba.cuda.simulator import kernel

_order = random.Random(0)


class _Thread(kernel.BlockThread):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.turn, self.finished = threading.Lock(), False
        self.turn.acquire()

    def run(self):
        self.turn.acquire()
        super().run()
        self.finished = True
        self._manager.next_turn()

    def syncthreads(self):
        self._manager.next_turn()
        self.turn.acquire()


class _Block(kernel.BlockManager):
    def next_turn(self):
        if not self.waiting:
            self.waiting = [thread for thread in self.threads if not thread.finished]
            _order.shuffle(self.waiting)
            self.diverged |= 0 < len(self.waiting) < len(self.threads)
        if self.waiting:
            self.waiting.pop().turn.release()

    def run(self, place, *arguments):
        threads = np.ndindex(*self._block_dim)
        self.threads = [_Thread(lambda: self._f(*arguments), self, place, index, False) for index in threads]
        self.waiting, self.diverged = [], False
        for thread in self.threads:
            thread.start()
        self.next_turn()
        for thread in self.threads:
            thread.join()
        for error, traceback in (thread.exception for thread in self.threads if thread.exception):
            raise error.with_traceback(traceback)
        assert not self.diverged, "some threads left before a barrier that others reached"


def install():
    kernel.BlockManager = _Block
