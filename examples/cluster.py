"""One graph, mapped over the uneven chunks of a Dask array. Each worker compiles it once.

python examples/cluster.py [SCHEDULER_ADDRESS]
"""

import sys

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import symtrace as st

FEATURES, CLASSES = 16, 4
ROWS = (1000, 1, 2500, 37, 640, 4096, 300, 1234)


def probabilities(x, weights, temperature):
    """Standardizes each row, and takes the softmax of its scores."""
    x = (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True)
    scores = x @ weights / temperature
    exponentials = np.exp(scores - scores.max(axis=1, keepdims=True))
    return exponentials / exponentials.sum(axis=1, keepdims=True)


def local_cluster():
    return LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # for its health checks, which stay on
    )


def run(client):
    """Returns the cluster's result and NumPy's."""
    rng = np.random.default_rng(0)
    x, weights = rng.standard_normal((sum(ROWS), FEATURES)), rng.standard_normal((FEATURES, CLASSES))
    graph = st.trace(probabilities, x[:8], weights, 0.7).freeze(weights=weights, temperature=0.7)
    chunks = da.from_array(x, chunks=(ROWS, FEATURES))
    mapped = chunks.map_blocks(graph, chunks=(ROWS, CLASSES), meta=np.empty((0, 0)))
    return client.compute(mapped).result(), probabilities(x, weights, 0.7)


def main(address=None):
    with Client(address or (cluster := local_cluster())) as client:
        got, expected = run(client)
        workers = len(client.nthreads())
    if not address:
        cluster.close()
    np.testing.assert_allclose(got, expected, rtol=1e-10)
    print(f"one graph served {len(ROWS)} chunks of {min(ROWS)} to {max(ROWS)} rows on {workers} workers")


if __name__ == "__main__":
    main(*sys.argv[1:2])
