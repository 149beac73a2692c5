#include "braid/checkpoint/weights.h"

#include "braid/base/error.h"
#include "braid/checkpoint/reading.h"

namespace braid::checkpoint {

Weights::Weights(std::filesystem::path path) : path_(std::move(path)) {
  hdf5::silence();
  with_file([&](hid_t file) { header_ = header_of(file); });
}

std::vector<float> Weights::read(const std::string& name, const Shape& shape) const {
  const std::string path = "params/" + name;
  std::vector<float> whole;
  whole.reserve(size_of(shape));
  with_file([&](hid_t file) {
    const hdf5::Handle dataset(H5Dopen2(file, path.c_str(), H5P_DEFAULT), "open " + path);
    if (hdf5::sizes_of(dataset) != sizes_of(shape))
      throw Error("its {} does not have the shape {}", path, describe(sizes_of(shape)));
    read_verified(dataset, path, [&](const std::vector<float>& values) {
      whole.insert(whole.end(), values.begin(), values.end());
    });
  });
  return whole;
}

void Weights::with_file(const std::function<void(hid_t)>& work) const {
  try {
    work(open_checkpoint(path_));
  } catch (const InputError&) {
    throw;
  } catch (const Error& error) {
    throw InputError("{} is damaged, or is no checkpoint: {}", path_.string(), error.what());
  }
}

void check_weights(const std::filesystem::path& path, std::span<const Shard> shards) {
  hdf5::silence();
  blaming(path.string(), [&] { check_tensors(open_checkpoint(path), shards); });
}

}  // namespace braid::checkpoint
