#pragma once

#include <bit>
#include <cstddef>

#include "braid/device/address.h"

// On the CPU device an address is a pointer. Only `device`, `kernels`, `comm` and the C libraries
// may rely on that: the layering test keeps this header out of every other folder.

namespace braid {

template <class T = std::byte>
T* pointer(Address address) {
  return std::bit_cast<T*>(address);
}

inline Address address_of(const void* host) { return std::bit_cast<Address>(host); }

}  // namespace braid
