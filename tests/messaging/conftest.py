import numpy as np
import pytest

from messaging import CameraState, Frame


@pytest.fixture
def numbered_frame():
    """A frame whose every pixel is its id."""

    def make(number, width=64, height=48):
        state = CameraState(valid=True, frameId=number, tick=number, width=width, height=height)
        return Frame(state, np.full((height * 3 // 2, width), number % 256, np.uint8))

    return make


@pytest.fixture
def connect(wait_until):
    """Repeats `send` until `receive` gives something, since a subscription takes a moment to arrive."""

    def wait(send, receive):
        def attempt():
            send()
            return receive(0.02)

        received = wait_until(attempt)
        while receive(0.05):
            pass
        return received

    return wait
