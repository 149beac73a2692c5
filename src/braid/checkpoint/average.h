#pragma once

#include <filesystem>

#include "braid/checkpoint/format.h"

// An average is a checkpoint without optimizer state, whose weights are the mean of others'.

namespace braid::checkpoint {

/// The attribute that marks an average. Its text lists the steps of the checkpoints.
constexpr const char* kAveragedSteps = "averaged_steps";

/// At exit, HDF5 crashes on a file that it has failed to close. This keeps it from trying, if it
/// precedes any other use of HDF5.
void skip_cleanup_at_exit();

/// Writes the mean of the inputs' weights, a chunk at a time, and verifies their checksums. Each
/// input must have exactly `weights`, which need no boxes. `output` appears whole or not at all,
/// and never replaces a file. `check_stop` may throw, and is called between chunks.
void write_average(const std::vector<std::filesystem::path>& inputs, std::span<const Shard> weights,
                   const Header& header, const std::filesystem::path& output,
                   const std::function<void()>& check_stop);

/// False also if the file cannot be read.
bool is_average(const std::filesystem::path& path);

}  // namespace braid::checkpoint
