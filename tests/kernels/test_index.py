import numpy as np
import pytest

from kernels.compiler.graph import reshaped
from kernels.compiler.index import Index, Var, counters, flatten, unflatten


@pytest.mark.parametrize("seed", range(10))
def test_simplifying_never_changes_a_value_and_ranges_hold(seed):
    rng = np.random.default_rng(seed)
    for _ in range(40):
        variables = [Var(name, int(rng.choice([1, 2, 3, 4, 6, 16]))) for name in "abc"]
        grid = dict(zip(variables, np.indices([variable.size for variable in variables]), strict=True))
        pool = [(Index.of(variable), grid[variable]) for variable in variables]
        for _ in range(12):
            (x, xs), (y, ys) = (pool[i] for i in rng.integers(len(pool), size=2))
            n = int(rng.choice([1, 2, 3, 4, 8, 12, 32]))
            steps = [(x * n + y, xs * n + ys), (y - x - n, ys - xs - n), (x // n, xs // n), (x % n, xs % n)]
            steps += [((x // n * n + x % n).rejoined(), xs), ((x - x.low).at_most(n), np.minimum(xs - x.low, n))]
            index, want = steps[rng.integers(len(steps))]
            assert np.all(index.evaluate(grid) == want)
            assert index.low <= want.min() and want.max() <= index.high
            assert np.all(index.substitute({variables[0]: 0}).evaluate(grid) == want[0])
            pool.append((index, want))


def test_a_reshape_and_its_inverse_cancel():
    position = counters((3, 8, 64))
    assert reshaped(reshaped(position, (3, 8, 64), (1536,)), (1536,), (3, 8, 64)) == position
    (flat,) = counters((1536,))
    assert flatten(unflatten(flat, (3, 8, 64)), (3, 8, 64)) == flat


def test_a_lane_stays_out_of_a_division_that_it_cannot_change():
    channel = Index.of(Var("vector", 32)) * 16 + Index.of(Var("lane", 16, is_lane=True))
    assert (channel // 64).lane is None
    assert (channel // 8).lane is not None
