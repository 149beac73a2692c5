#include "braid/checkpoint/inspect.h"

#include <set>

#include "braid/base/error.h"
#include "braid/checkpoint/reading.h"

namespace braid::checkpoint {
namespace {

void verify(hid_t file, Inspection::Tensor& tensor) {
  const hdf5::Handle dataset(H5Dopen2(file, tensor.path.c_str(), H5P_DEFAULT),
                             "open " + tensor.path);
  tensor.sizes = hdf5::sizes_of(dataset);
  tensor.has_checksum = stored_checksum(dataset).has_value();
  read_verified(dataset, tensor.path, [](const std::vector<float>&) {});
}

/// Every weight has both moments.
void add_missing(std::vector<Inspection::Tensor>& tensors) {
  std::set<std::string> paths, names;
  for (const Inspection::Tensor& tensor : tensors) {
    paths.insert(tensor.path);
    names.insert(tensor.path.substr(tensor.path.rfind('/') + 1));
  }
  for (const std::string& name : names) {
    for (const char* group : {"params/", "optim/m/", "optim/v/"}) {
      const std::string path = group + name;
      if (!paths.contains(path)) tensors.push_back({path, {0}, false, "it has no " + path});
    }
  }
}

}  // namespace

Inspection inspect(const std::filesystem::path& path) {
  hdf5::silence();
  try {
    const hdf5::Handle file = open_checkpoint(path);
    Inspection result{static_cast<int64_t>(hdf5::read_number(file, "format_version")),
                      header_of(file)};
    for (const std::string& name : hdf5::list_datasets(file)) {
      Inspection::Tensor& tensor = result.tensors.emplace_back(Inspection::Tensor{name});
      try {
        verify(file, tensor);
      } catch (const Error& error) {
        tensor.fault = error.what();
      }
    }
    add_missing(result.tensors);
    return result;
  } catch (const InputError&) {
    throw;
  } catch (const Error& error) {
    throw InputError("{} is damaged, or is no checkpoint: {}", path.string(), error.what());
  }
}

}  // namespace braid::checkpoint
