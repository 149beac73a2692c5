#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "braid/base/dtype.h"
#include "braid/base/shape.h"

// Hugging Face's file of tensors: a length, a JSON header, and then each tensor's bytes.

namespace braid::safetensors {

/// DeepSeek-V3 has about 45,000.
constexpr size_t kMostTensors = 262'144;
/// Of all a model's headers together, and of its index.
constexpr size_t kMostHeaderBytes = size_t{64} << 20;

struct StoredTensor {
  std::string file;
  std::string dtype;  ///< Such as "BF16".
  std::vector<int64_t> sizes;
  Range bytes;  ///< Offsets in the file.
};

/// Lists the files' tensors by name; of two with one name, the later. A file that is not whole is
/// an InputError, and so are headers that are too large together.
std::map<std::string, StoredTensor> list(const std::vector<std::filesystem::path>& files);

/// Reads a box of a vector or a matrix of F32, F16 or BF16.
std::vector<float> read(const StoredTensor& entry, const Box& box);

/// Takes the next chunk of a tensor's values.
using TakeValues = std::function<void(const std::vector<float>&)>;

struct NewTensor {
  std::string name;
  std::vector<int64_t> sizes;
  DType dtype = DType::F32;  ///< f32, f16 or bf16.
  std::function<void(const TakeValues&)> give_values;

  int64_t bytes() const;
};

/// Holds one chunk of values at a time. A value that its type cannot hold is an InputError.
void write(const std::filesystem::path& file, std::vector<NewTensor> tensors);

}  // namespace braid::safetensors
