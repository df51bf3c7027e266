"""What an implementation provides. `Model` and the benchmarks use nothing else."""

from collections.abc import Callable
from typing import Protocol

from mlpbench.network.params import Params
from mlpbench.network.spec import Array, Network

Train = Callable[[Array | None, float], None]
Predict = Callable[[], None]


class Implementation(Protocol):
    """Built as `Implementation(net, threads)`.

    Arguments are checked already: arrays are C-contiguous, finite and of the network's type, and must
    not be changed. Only the functions that `prepare_*` return are timed. Preparing may compile, and may
    copy `x` and `y` into other containers; all that depends on their values belongs in the timed call,
    which must not return before its work is done. The constructor and `prepare_*` may raise
    `mlpbench.Unsupported(reason)`.
    """

    def set_params(self, params: Params) -> None:
        """Take these parameters, which are yours to keep. Functions prepared earlier must see them."""

    def get_params(self) -> Params:
        """The current parameters. The caller copies them."""

    def prepare_train(self, x: Array, y: Array, epochs: int, batch_size: int) -> Train:
        """Return `train(order, learning_rate)`, which runs `epochs` of plain SGD.

        `y` has a row of targets per row of `x`. `order` is int32 row numbers, or None for file order.
        """

    def prepare_predict(self, x: Array, out: Array) -> Predict:
        """Return `predict()`, which fills `out` with a row of outputs per row of `x`."""


Factory = Callable[[Network, int], Implementation]
