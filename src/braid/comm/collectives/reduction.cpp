#include "braid/comm/collectives/reduction.h"

#include <array>
#include <cstring>

#include "braid/base/error.h"
#include "braid/base/f16.h"
#include "braid/base/range.h"

namespace braid::comm {
namespace {

template <class T>
T widen(T value) {
  return value;
}

float widen(Bf16 value) { return to_float(value); }

float widen(F16 value) { return to_float(value); }

template <class T>
void narrow(T value, T& to) {
  to = value;
}

void narrow(float value, Bf16& to) { to = to_bf16(value); }

void narrow(float value, F16& to) { to = to_f16(value); }

template <Reduction kReduction, class T>
T combine(T a, T b) {
  // Unsigned, and at least as wide as an int, so that overflow is defined.
  using Number = std::conditional_t<std::is_integral_v<T>,
                                    std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>, T>;
  switch (kReduction) {
    case Reduction::Sum: return static_cast<T>(static_cast<Number>(a) + static_cast<Number>(b));
    case Reduction::Product: return static_cast<T>(static_cast<Number>(a) * static_cast<Number>(b));
    case Reduction::Max: return a < b || std::isnan(b) ? b : a;
    case Reduction::Min: return b < a || std::isnan(b) ? b : a;
  }
  return a;
}

/// Terms may lie at any address.
template <class T>
auto element(const std::byte* term, int64_t index) {
  T value;
  std::memcpy(&value, term + index * sizeof(T), sizeof(T));
  return widen(value);
}

template <class T, Reduction kReduction>
void reduce_as(std::span<const std::byte* const> terms, Bytes result) {
  constexpr int64_t kBlock = 1024;
  std::array<decltype(widen(T{})), kBlock> partial;
  for_blocks({0, static_cast<int64_t>(result.size() / sizeof(T))}, kBlock, [&](Range block) {
    const auto term = [&](size_t rank) { return terms[rank] + block.begin * sizeof(T); };
    const int64_t count = block.size();
    const auto finish = [count, last = term(terms.size() - 1),
                         to = result.data() + block.begin * sizeof(T)](const auto& before) {
#pragma GCC unroll 8
      for (int64_t i = 0; i < count; ++i) {
        T value;
        narrow(combine<kReduction>(before(i), element<T>(last, i)), value);
        std::memcpy(to + i * sizeof(T), &value, sizeof(T));
      }
    };
    const std::byte* first = term(0);
    if (terms.size() == 2) return finish([=](int64_t i) { return element<T>(first, i); });
    for (int64_t i = 0; i < count; ++i) partial[i] = element<T>(first, i);
    for (size_t rank = 1; rank + 1 < terms.size(); ++rank) {
      const std::byte* next = term(rank);
      for (int64_t i = 0; i < count; ++i) {
        partial[i] = combine<kReduction>(partial[i], element<T>(next, i));
      }
    }
    finish([&](int64_t i) { return partial[i]; });
  });
}

#ifdef __x86_64__
template <class T>
[[gnu::target("avx2"), gnu::flatten]] void sum_with_avx2(std::span<const std::byte* const> terms,
                                                         Bytes result) {
  reduce_as<T, Reduction::Sum>(terms, result);
}
#endif

template <class T>
void reduce_as(std::span<const std::byte* const> terms, Bytes result, Reduction reduction) {
#ifdef __x86_64__
  if (reduction == Reduction::Sum && __builtin_cpu_supports("avx2"))
    return sum_with_avx2<T>(terms, result);
#endif
  switch (reduction) {
    case Reduction::Sum: return reduce_as<T, Reduction::Sum>(terms, result);
    case Reduction::Product: return reduce_as<T, Reduction::Product>(terms, result);
    case Reduction::Max: return reduce_as<T, Reduction::Max>(terms, result);
    case Reduction::Min: return reduce_as<T, Reduction::Min>(terms, result);
  }
}

}  // namespace

void reduce_in_order(std::span<const std::byte* const> terms, Bytes result, DType dtype,
                     Reduction reduction) {
  if (result.empty()) return;
  if (terms.size() == 1) {
    std::memmove(result.data(), terms[0], result.size());
    return;
  }
  switch (dtype) {
    case DType::F16: return reduce_as<F16>(terms, result, reduction);
    case DType::BF16: return reduce_as<Bf16>(terms, result, reduction);
    case DType::F32: return reduce_as<float>(terms, result, reduction);
    case DType::F64: return reduce_as<double>(terms, result, reduction);
    case DType::I8: return reduce_as<int8_t>(terms, result, reduction);
    case DType::I16: return reduce_as<int16_t>(terms, result, reduction);
    case DType::I32: return reduce_as<int32_t>(terms, result, reduction);
    case DType::I64: return reduce_as<int64_t>(terms, result, reduction);
    case DType::U8: return reduce_as<uint8_t>(terms, result, reduction);
    case DType::U16: return reduce_as<uint16_t>(terms, result, reduction);
    case DType::U32: return reduce_as<uint32_t>(terms, result, reduction);
    case DType::U64: return reduce_as<uint64_t>(terms, result, reduction);
    default: throw Error("collectives cannot reduce {} elements", name_of(dtype));
  }
}

}  // namespace braid::comm
