"""Braid's kernels for mHC (manifold-constrained hyper-connections), as PyTorch operators."""

from .modules import Collapse, HyperConnection, Spread
from .operators import Options, mhc_post, mhc_pre, mhc_shifted

__all__ = ["Collapse", "HyperConnection", "Options", "Spread", "mhc_post", "mhc_pre", "mhc_shifted"]
