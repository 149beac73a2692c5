#pragma once

#include <cstdint>

#include "braid/base/dtype.h"
#include "braid/base/range.h"
#include "braid/device/address.h"

namespace braid::kernels {

/// A dense row-major matrix in device memory. The default view stands for an absent operand.
struct View {
  Address address{};
  DType dtype = DType::F32;
  int64_t rows = 0;
  int64_t columns = 0;

  explicit operator bool() const { return columns > 0; }
  int64_t size() const { return rows * columns; }
  int64_t bytes() const { return size() * size_of(dtype); }

  View slice(Range of_rows) const {
    return {address + of_rows.begin * columns * size_of(dtype), dtype, of_rows.size(), columns};
  }
};

/// Whether a kernel replaces an output's content or adds to it.
enum class Write : bool { Overwrite, Accumulate };

}  // namespace braid::kernels
