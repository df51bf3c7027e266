"""One small neural network written several ways, proved to agree, and timed fairly.

The names below are the whole Python interface; every submodule is private.
"""

from mlpbench.errors import Unsupported
from mlpbench.impls.model import Model
from mlpbench.network.initial import initialize
from mlpbench.network.params import Params
from mlpbench.network.spec import Network

__all__ = ["Model", "Network", "Params", "Unsupported", "initialize"]
