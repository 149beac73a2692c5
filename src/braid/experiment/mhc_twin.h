#pragma once

#include <vector>

#include "braid/kernels/mhc/mhc.h"

namespace braid::experiment {

using Numbers = std::vector<double>;

/// The mHC kernel's slow, obvious twin: one token in f64, with every output that its inputs allow.
/// An empty operand is absent.
kernels::MhcOutputsOf<Numbers> mhc_twin(const kernels::MhcOptions& options,
                                        const kernels::MhcInputsOf<Numbers>& in);

}  // namespace braid::experiment
