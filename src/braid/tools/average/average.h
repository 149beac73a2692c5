#pragma once

#include <filesystem>
#include <functional>
#include <vector>

namespace braid::average {

/// The newest `count` checkpoints of a run, or of a folder of checkpoints, oldest first.
std::vector<std::filesystem::path> last_checkpoints(const std::filesystem::path& dir,
                                                    int64_t count);

/// Writes the mean of one model's checkpoints to a new file, with the step and the config of the
/// latest. Returns the folder of the tokenizer that the file names, if any. `check_stop` may throw.
std::filesystem::path average_checkpoints(const std::vector<std::filesystem::path>& inputs,
                                          const std::filesystem::path& output,
                                          const std::function<void()>& check_stop);

}  // namespace braid::average
