#include "braid/checkpoint/weights.h"

#include "braid/base/error.h"
#include "braid/checkpoint/reading.h"

namespace braid::checkpoint {

Weights::Weights(std::filesystem::path path) : path_(std::move(path)) {
  with_checkpoint(path_, [&](hid_t file) { header_ = header_of(file); });
}

std::vector<float> Weights::read(const std::string& name, const Shape& shape) const {
  std::vector<float> whole;
  whole.reserve(size_of(shape));
  read_in_chunks(name, shape, [&](const std::vector<float>& values) {
    whole.insert(whole.end(), values.begin(), values.end());
  });
  return whole;
}

void Weights::read_in_chunks(const std::string& name, const Shape& shape,
                             const std::function<void(const std::vector<float>&)>& take) const {
  const std::string path = "params/" + name;
  std::exception_ptr failure;  // That of `take`, for which the checkpoint is not to blame.
  with_checkpoint(path_, [&](hid_t file) {
    const hdf5::Handle dataset = hdf5::open_dataset(file, path);
    if (hdf5::sizes_of(dataset) != sizes_of(shape))
      throw Error("its {} does not have the shape {}", path, describe(sizes_of(shape)));
    read_verified(dataset, path, [&](const std::vector<float>& values) {
      try {
        if (!failure) take(values);
      } catch (const std::runtime_error&) {
        failure = std::current_exception();
      }
    });
  });
  if (failure) std::rethrow_exception(failure);
}

std::string read_config(const std::filesystem::path& path) {
  hdf5::silence();
  try {
    const hdf5::Handle file = open_checkpoint(path);
    // Another program's file may have a config of its own.
    const bool is_ours = hdf5::has_attribute(file, "format_version");
    return is_ours && hdf5::has_attribute(file, "config") ? hdf5::read_text(file, "config") : "";
  } catch (const InputError&) {
    throw;
  } catch (const Error& error) {
    throw InputError("{}: {}", path.string(), error.what());
  }
}

void check_weights(const std::filesystem::path& path, std::span<const Shard> shards) {
  hdf5::silence();
  blaming(path.string(), [&] { check_tensors(open_checkpoint(path), shards); });
}

}  // namespace braid::checkpoint
