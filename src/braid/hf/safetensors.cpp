#include "braid/hf/safetensors.h"

#include <fcntl.h>

#include <cstring>
#include <nlohmann/json.hpp>
#include <numeric>

#include "braid/base/error.h"
#include "braid/base/f16.h"
#include "braid/base/file.h"
#include "braid/hf/json_file.h"

namespace braid::safetensors {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

static_assert(std::endian::native == std::endian::little, "safetensors is little-endian.");

constexpr int64_t kLengthBytes = 8;
constexpr size_t kMostDimensions = 8;
constexpr size_t kMostNameBytes = 1000;

template <class T>
std::vector<float> read_as(const StoredTensor& entry, const Box& box) {
  const int64_t width = entry.sizes.size() == 2 ? entry.sizes[1] : 1;
  const auto bytes = static_cast<int64_t>(sizeof(T));
  if (entry.bytes.size() != entry.sizes[0] * width * bytes)
    throw Error("its size in bytes does not match its shape");
  const File file(entry.file, O_RDONLY);
  // Whole rows are one run of bytes.
  const int64_t run = box.columns.size() == width ? box.size() : box.columns.size();
  std::vector<T> stored(box.size());
  for (int64_t i = 0; i < box.size(); i += run) {
    const std::string part =
        file.read_at(entry.bytes.begin + box.index_in_whole(i, width) * bytes, run * bytes);
    if (std::ssize(part) < run * bytes) throw Error("the file has shrunk");
    std::memcpy(&stored[i], part.data(), part.size());
  }
  std::vector<float> values(stored.size());
  std::transform(stored.begin(), stored.end(), values.begin(), [](T x) { return to_float(x); });
  return values;
}

template <class Narrow>
void write_as(const File& file, const NewTensor& tensor, Narrow narrow) {
  tensor.give_values([&](const std::vector<float>& values) {
    std::vector<decltype(narrow(0.0F))> stored(values.size());
    std::transform(values.begin(), values.end(), stored.begin(), narrow);
    if (std::ranges::any_of(stored, [](auto x) { return std::isinf(to_float(x)); }))
      throw InputError("{} has a number that is too large for this --dtype", tensor.name);
    file.write({reinterpret_cast<const char*>(stored.data()), stored.size() * sizeof(stored[0])});
  });
}

/// Takes the header's length from `budget`.
void add_entries(const fs::path& file, uint64_t& budget,
                 std::map<std::string, StoredTensor>& entries) {
  if (!fs::is_regular_file(file)) throw InputError("{} is not a file", file.string());
  const File opened(file, O_RDONLY);
  const std::string start = opened.read_at(0, kLengthBytes);
  uint64_t length = 0;
  std::memcpy(&length, start.data(), start.size());
  if (start == "version ")
    throw InputError("{} is only Git LFS's pointer to the file; run git lfs pull", file.string());
  const uint64_t size = fs::file_size(file);
  const std::string unreadable = file.string() + " is truncated, or is no safetensors file";
  if (size < kLengthBytes || length > size - kLengthBytes) throw InputError(unreadable);
  if (length > budget) {
    throw InputError("with {}, the safetensors' headers are larger than {} MiB", file.string(),
                     kMostHeaderBytes >> 20U);
  }
  budget -= length;
  const int64_t data = kLengthBytes + static_cast<int64_t>(length);
  const std::string text = opened.read_at(kLengthBytes, data - kLengthBytes);
  json header = blaming(unreadable, [&] { return hf::parse_object(text); });
  header.erase("__metadata__");
  try {
    for (const auto& [name, tensor] : header.items()) {
      if (name.size() > kMostNameBytes || tensor.at("shape").size() > kMostDimensions)
        throw InputError(unreadable);
      const std::array<uint64_t, 2> ends = tensor.at("data_offsets");
      if (ends[0] > ends[1] || ends[1] > size - data)
        throw InputError("{} is truncated: its {} lies beyond its end", file.string(), name);
      entries[name] = {
          file.string(), tensor.at("dtype"), tensor.at("shape"),
          Range{static_cast<int64_t>(ends[0]), static_cast<int64_t>(ends[1])}.shifted(data)};
      if (entries.size() > kMostTensors)
        throw InputError("with {}, there are more than {} tensors", file.string(), kMostTensors);
    }
  } catch (const json::exception&) {
    throw InputError(unreadable);
  }
}

}  // namespace

std::map<std::string, StoredTensor> list(const std::vector<fs::path>& files) {
  std::map<std::string, StoredTensor> entries;
  uint64_t budget = kMostHeaderBytes;
  for (const fs::path& file : files) add_entries(file, budget, entries);
  return entries;
}

std::vector<float> read(const StoredTensor& entry, const Box& box) {
  if (entry.dtype == "F32") return read_as<float>(entry, box);
  if (entry.dtype == "F16") return read_as<F16>(entry, box);
  if (entry.dtype == "BF16") return read_as<Bf16>(entry, box);
  throw Error("it holds {:.20}, and Braid reads F32, F16 and BF16", entry.dtype);
}

int64_t NewTensor::bytes() const {
  return std::accumulate(sizes.begin(), sizes.end(), size_of(dtype), std::multiplies());
}

void write(const fs::path& file, std::vector<NewTensor> tensors) {
  // Wide types come first, so that every tensor is aligned.
  std::ranges::sort(tensors, [](const NewTensor& a, const NewTensor& b) {
    return size_of(a.dtype) != size_of(b.dtype) ? size_of(a.dtype) > size_of(b.dtype)
                                                : a.name < b.name;
  });
  json header{{"__metadata__", {{"format", "pt"}}}};
  int64_t end = 0;
  for (const NewTensor& tensor : tensors) {
    const int64_t bytes = tensor.bytes();
    header[tensor.name] = {{"dtype", tensor.dtype == DType::F32   ? "F32"
                                     : tensor.dtype == DType::F16 ? "F16"
                                                                  : "BF16"},
                           {"shape", tensor.sizes},
                           {"data_offsets", {end, end + bytes}}};
    end += bytes;
  }
  std::string text = header.dump();
  text.resize(round_up(std::ssize(text), kLengthBytes), ' ');
  const auto length = std::bit_cast<std::array<char, kLengthBytes>>(uint64_t{text.size()});

  const File out(file, O_WRONLY | O_CREAT | O_TRUNC);
  out.write(std::string(length.begin(), length.end()) + text);
  for (const NewTensor& tensor : tensors) {
    if (tensor.dtype == DType::F32) {
      write_as(out, tensor, [](float x) { return x; });
    } else {
      tensor.dtype == DType::F16 ? write_as(out, tensor, to_f16) : write_as(out, tensor, to_bf16);
    }
  }
  out.sync();
}

}  // namespace braid::safetensors
