#include "braid/comm/sum.h"

#include <algorithm>
#include <array>

#include "braid/base/error.h"
#include "braid/base/range.h"

namespace braid::comm {
namespace {

template <class T>
void sum_as(std::span<const std::byte* const> terms, std::span<std::byte> result) {
  std::array<T, 512> sums{};
  const auto count = static_cast<int64_t>(result.size() / sizeof(T));
  for_blocks({0, count}, sums.size(), [&](Range block) {
    std::copy_n(reinterpret_cast<const T*>(terms[0]) + block.begin, block.size(), sums.begin());
    for (const std::byte* term : terms.subspan(1)) {
      const T* values = reinterpret_cast<const T*>(term) + block.begin;
      for (int64_t i = 0; i < block.size(); ++i) sums[i] += values[i];
    }
    std::copy_n(sums.begin(), block.size(), reinterpret_cast<T*>(result.data()) + block.begin);
  });
}

}  // namespace

void sum_in_order(std::span<const std::byte* const> terms, std::span<std::byte> result,
                  DType dtype) {
  switch (dtype) {
    case DType::F32: return sum_as<float>(terms, result);
    case DType::F64: return sum_as<double>(terms, result);
    case DType::U64: return sum_as<uint64_t>(terms, result);
    default: throw Error("collectives cannot sum {} elements", name_of(dtype));
  }
}

}  // namespace braid::comm
