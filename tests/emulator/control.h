#pragma once

#include <atomic>
#include <functional>
#include <string>
#include <string_view>

#include "emulator/emulator.h"

// The inner side of emulator.h: what tests and the environment have asked for, and the counts.

namespace braid::emulator {

/// Reports a broken rule, and ends the process.
[[noreturn]] void fail(const std::string& what);

/// The one T. It is never destroyed, because streams may still run while the process ends.
template <class T>
T& the() {
  static T& one = *new T;
  return one;
}

/// An environment variable, or "" if it is not set.
std::string variable(const char* name);
int64_t number_variable(const char* name, int64_t otherwise);

struct Settings {
  std::atomic<Order> order =
      variable("BRAID_EMULATOR_ORDER") == "eager" ? Order::Eager : Order::Lazy;
  std::atomic<int64_t> sampled_blocks = 0;
  std::atomic<bool> counts_accesses = false;
  std::atomic<bool> allows_default_stream = false;
};

/// Whether BRAID_EMULATOR_FAULT is `kind` followed by `kernel`.
bool has_fault(std::string_view kind, std::string_view kernel = {});

void update_counts(const std::function<void(Counts&)>& update);

}  // namespace braid::emulator
