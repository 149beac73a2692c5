#pragma once

#include <filesystem>

#include "braid/checkpoint/format.h"

namespace braid::checkpoint {

struct Inspection {
  struct Tensor {
    std::string path;
    std::vector<int64_t> sizes;
    bool has_checksum = false;
    std::string fault;  ///< Empty if the tensor is sound.
  };

  int64_t format_version = 0;
  Header header;
  std::vector<Tensor> tensors;
  std::string averaged_steps;  ///< Empty unless the file is an average.
};

/// Reads all of a checkpoint, a chunk at a time, without MPI. If not even its list of tensors can
/// be read, it throws an InputError.
Inspection inspect(const std::filesystem::path& path);

}  // namespace braid::checkpoint
