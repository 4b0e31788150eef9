"""Mixed-precision training with dynamic loss scaling. The scale keeps changing; the graph does not."""

import numpy as np

import symtrace as st


def training_step(weights, bias, x, y, scale, rate):
    """One step of linear regression with float16 gradients. Returns the loss, and whether it was skipped."""
    error = x @ weights + bias - y
    # Scaling keeps small gradients from vanishing in float16, at the risk of overflowing large ones.
    scaled = (error * scale / len(x)).astype(np.float16)
    gradients = x.astype(np.float16).T @ scaled, scaled.sum(keepdims=True)
    for_weights, for_bias, overflowed = st.ops.check_non_finite(
        [g.astype(np.float32) for g in gradients], 1 / scale
    )

    def update():
        weights[...] -= rate * for_weights
        bias[...] -= rate * for_bias

    st.cond(overflowed, lambda: None, update)
    return (error * error).mean(), bool(overflowed)


def train(step, steps=60):
    rng = np.random.default_rng(0)
    truth = rng.standard_normal(16, np.float32)
    weights, bias = np.zeros(16, np.float32), np.zeros(1, np.float32)
    scale, history = st.SymFloat(2.0**20), []
    for _ in range(steps):
        x = rng.standard_normal((rng.integers(32, 128), 16), np.float32)
        with np.errstate(over="ignore", invalid="ignore"):
            loss, skipped = step(weights, bias, x, x @ truth + 3, scale, 0.1)
        history.append((scale.expect_float(), skipped, loss))
        scale = scale / 2 if skipped else scale * 1.5
    return history


def main():
    step = st.jit(training_step, fallback=False)
    history = train(step)
    for number, (scale, skipped, loss) in list(enumerate(history))[::6]:
        print(f"step {number:2}   scale {scale:12.0f}   loss {loss:9.5f}   {'skipped' * skipped}")
    print(f"{len({scale for scale, _, _ in history})} different scales, {len(step.graphs)} graph")


if __name__ == "__main__":
    main()
