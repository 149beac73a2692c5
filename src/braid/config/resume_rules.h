#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace braid::config {

struct Config;

/// Whether a key may differ from the checkpoint's when a run resumes. options.cpp gives each key's
/// rule.
enum class OnResume : uint8_t {
  Fixed,
  Movable,  ///< A path whose folder may change, but not its file's name.
  Notice,   ///< May change, with a warning.
  Rounds,   ///< May change, but alters the rounding, so train.reproducible gives a warning.
  Ahead,    ///< A list of steps, which may change for those that are still to come.
  Free
};

/// Where a checkpoint stands.
struct Reached {
  int64_t step = 0;
  int64_t schedule_origin = 0;
};

/// Throws an InputError unless a run that began with the config file `earlier` may go on under
/// `config`. Returns a warning for each change that is allowed, but alters the run.
std::vector<std::string> check_resumable(const Config& config, const std::string& earlier,
                                         Reached reached = {});

/// How the learning rate goes from the last step under `earlier` to the next under `config`, whose
/// schedule takes the steps after `origin`. Empty if the two have the same rate there.
std::string describe_rate_change(const Config& config, int64_t origin, const std::string& earlier,
                                 Reached reached);

/// How data.skip_steps differs from that of `earlier` up to `step`. Empty if it does not.
std::string describe_past_skips(const Config& config, const std::string& earlier, int64_t step);

}  // namespace braid::config
