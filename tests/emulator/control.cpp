#include "emulator/control.h"

#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <utility>

namespace braid::emulator {
namespace {

struct Tally {
  std::mutex mutex;
  Counts counts;
};

}  // namespace

void fail(const std::string& what) {
  std::fprintf(stderr, "emulator: %s\n", what.c_str());
  std::abort();
}

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

int64_t number_variable(const char* name, int64_t otherwise) {
  const std::string value = variable(name);
  return value.empty() ? otherwise : std::stoll(value);
}

bool has_fault(std::string_view kind, std::string_view kernel) {
  const std::string fault = variable("BRAID_EMULATOR_FAULT");
  return fault.starts_with(kind) && fault.substr(kind.size()) == kernel;
}

void set_order(Order order) { the<Settings>().order = order; }
void allow_default_stream(bool allows) { the<Settings>().allows_default_stream = allows; }
void sample_blocks(int64_t blocks) { the<Settings>().sampled_blocks = blocks; }
void count_accesses(bool counts) { the<Settings>().counts_accesses = counts; }

void update_counts(const std::function<void(Counts&)>& update) {
  const std::lock_guard lock(the<Tally>().mutex);
  update(the<Tally>().counts);
}

Counts take_counts() {
  const std::lock_guard lock(the<Tally>().mutex);
  return std::exchange(the<Tally>().counts, {});
}

}  // namespace braid::emulator
