#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "braid/device/stream.h"

namespace braid {

/// The ways in which a kernel can solve one problem. Their results differ by rounding.
struct Candidates {
  /// The kernel and its shapes. It and the names go into checkpoints, so a name must never come to
  /// mean other bits.
  const std::string& problem;
  std::span<const std::string> names;  ///< The first is the default.
  std::function<void(size_t)> launch;
};

/// For each machine, and each problem that was timed on it, the name of the chosen candidate.
using Tuning = std::map<std::string, std::map<std::string, std::string>>;

/// Chooses among a kernel's candidates. Only the thread that launches may use it.
class Tuner {
 public:
  struct Timing {
    std::string problem;
    std::vector<std::string> names;
    std::vector<double> seconds;
    size_t chosen = 0;
  };

  /// `machine` names all that a choice is good for, such as the GPU and the version of cuBLAS.
  explicit Tuner(std::string machine = "") : machine_(std::move(machine)) {}

  /// Launches the problem's chosen candidate, or else its default.
  void launch(Stream& stream, const Candidates& candidates);

  /// While this is on, a problem without a choice first has all its candidates timed. Each runs
  /// several times, which spoils a result that accumulates or lies in an input's place.
  void set_timing(bool is_on) { is_timing_ = is_on; }
  /// The timings since the last call.
  std::vector<Timing> take_timings() { return std::exchange(timings_, {}); }
  /// For checks: unless it is 0, every problem takes this candidate, modulo its count of them.
  void force(size_t candidate) { forced_ = candidate; }

  const std::string& machine() const { return machine_; }
  const Tuning& tuning() const { return tuning_; }
  /// These choices replace earlier ones for their problems. Those of other machines are only kept.
  void adopt(const Tuning& tuning);

 private:
  size_t choose(Stream& stream, const Candidates& candidates);

  std::string machine_;
  Tuning tuning_;
  std::vector<Timing> timings_;
  bool is_timing_ = false;
  size_t forced_ = 0;
};

}  // namespace braid
