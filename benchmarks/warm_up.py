"""What each system compiles first, so that loading its compiler counts as start-up."""

import numpy as np


def unrelated(x):
    return np.sum(np.floor(x * 3 - 1), axis=1)
