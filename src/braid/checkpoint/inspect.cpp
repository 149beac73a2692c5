#include "braid/checkpoint/inspect.h"

#include "braid/base/error.h"
#include "braid/checkpoint/average.h"
#include "braid/checkpoint/reading.h"

namespace braid::checkpoint {

Inspection inspect(const std::filesystem::path& path) {
  Inspection result;
  with_checkpoint(path, [&](hid_t file) {
    result = {static_cast<int64_t>(hdf5::read_number(file, "format_version")), header_of(file)};
    if (hdf5::has_attribute(file, kAveragedSteps))
      result.averaged_steps = hdf5::read_text(file, kAveragedSteps);
    for (const std::string& name : hdf5::list_datasets(file)) {
      Inspection::Tensor& tensor = result.tensors.emplace_back(Inspection::Tensor{name});
      try {
        const hdf5::Handle dataset = hdf5::open_dataset(file, name);
        tensor.sizes = hdf5::sizes_of(dataset);
        tensor.has_checksum = stored_checksum(dataset).has_value();
        read_verified(dataset, name, [](const std::vector<float>&) {});
      } catch (const hdf5::Corrupt& error) {
        tensor.fault = error.what();
      }
    }
  });
  return result;
}

}  // namespace braid::checkpoint
