#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "braid/device/address.h"

namespace braid {

/// The CPU as a device: its memory, and copies between that and the host's.
class Device {
 public:
  /// Nothing if the system has no room. The pages are untouched, so each will lie on the NUMA node
  /// of the thread that first writes it.
  std::optional<Address> allocate(int64_t bytes);
  void free(Address address, int64_t bytes);

  /// Copies return when done. No stream may be using the memory.
  template <class T>
  void upload(const std::vector<T>& host, Address to) {
    copy_in(std::as_bytes(std::span(host)), to);
  }

  template <class T>
  std::vector<T> download(Address from, int64_t count) {
    std::vector<T> host(count);
    copy_out(from, std::as_writable_bytes(std::span(host)));
    return host;
  }

  /// The processor's model name.
  std::string name() const;

 private:
  void copy_in(std::span<const std::byte> host, Address to);
  void copy_out(Address from, std::span<std::byte> host);
};

}  // namespace braid
