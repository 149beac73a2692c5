#pragma once

#include <cstddef>
#include <span>

#include "braid/base/dtype.h"

namespace braid::comm {

/// Element by element, result = ((terms[0] + terms[1]) + terms[2]) + ... It may be one of them.
void sum_in_order(std::span<const std::byte* const> terms, std::span<std::byte> result,
                  DType dtype);

}  // namespace braid::comm
