#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace braid::data {

/// The files that `entries` name, in the entries' order. An entry is a file, a folder or a glob.
/// Folders are searched to any depth, without hidden names; their files, like a glob's matches, are
/// sorted by the bytes of their paths. An entry that gives no file is an InputError.
/// Megatron's .idx files, and its prefixes without an extension, stand for their .bin files.
/// The folder `output` is left out, so that a run never reads what it writes.
std::vector<std::filesystem::path> find_files(const std::vector<std::string>& entries,
                                              const std::filesystem::path& output = {});

}  // namespace braid::data
