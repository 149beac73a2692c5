#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace braid::parallel {

enum class Schedule : uint8_t { OneFOneB, Interleaved, ZeroBubble };

constexpr const char* name_of(Schedule schedule) {
  return schedule == Schedule::OneFOneB      ? "1f1b"
         : schedule == Schedule::Interleaved ? "interleaved"
                                             : "zero-bubble";
}

/// The [parallel] section. config/options.cpp describes each field.
struct Options {
  int64_t tensor = 1;
  int64_t context = 1;
  int64_t pipeline = 1;
  int64_t replicate = 1;
  int64_t zero = 1;
  std::vector<double> shares;
  int64_t expert = 1;
  Schedule schedule = Schedule::OneFOneB;
  int64_t chunks = 2;
  int64_t slack = 0;

  /// The pieces of the model on each stage.
  int stage_chunks() const {
    return schedule == Schedule::Interleaved && pipeline > 1 ? static_cast<int>(chunks) : 1;
  }

  /// The model-parallel size: the number of ranks that work on one micro-batch.
  int64_t model_ranks() const { return tensor * context * pipeline; }
};

/// Throws an InputError that suggests the nearest possible layouts, unless `options` is possible.
void check_possible(const Options& options, int64_t ranks, int64_t most_stages);

/// Every way to write `ranks` as data x pipeline x context x tensor, with the rest as in `like`.
/// A layout has the shares only if they are as many as its data-parallel ranks.
std::vector<Options> factorings(const Options& like, int64_t ranks, int64_t most_stages);

/// Describes the layout, such as "2 data x 4 tensor ranks, with parallel.zero = 1".
std::string describe(const Options& options, int64_t ranks);

/// The flags that turn `from` into `to`.
std::string flags_between(const Options& from, const Options& to);

}  // namespace braid::parallel
