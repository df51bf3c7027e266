"""Seeded data that needs no file."""

import numpy as np

from mlpbench.data.dataset import Dataset, Split
from mlpbench.network.formulas import classes


def random_dataset(rows: int, inputs: int, outputs: int, density: float, seed: int) -> Dataset:
    """Pixel-like values, `density` of them non-zero. A linear rule labels them, so they can be learned."""
    rule = np.random.default_rng([seed, 0]).integers(-8, 9, (inputs, outputs))

    def draw(count: int, stream: int) -> Split:
        rng = np.random.default_rng([seed, stream])
        values = rng.integers(1, 256, (count, inputs), np.uint8)
        if density < 1:
            values *= rng.integers(0, 2**16, values.shape, np.uint16) < density * 2**16
        # Whole numbers add up exactly, so every BLAS gives the same labels.
        centre = round(128 * density)
        scores = [(values[i : i + 4096] - float(centre)) @ rule for i in range(0, count, 4096)]
        return Split(values, classes(np.concatenate(scores)))

    about = "no zeros" if density == 1 else f"{density:.0%} non-zero"
    return Dataset(f"seeded random inputs with {about}", draw(rows, 1), draw(max(rows // 6, 1), 2))
