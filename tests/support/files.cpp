#include "support/files.h"

#include <functional>
#include <numeric>

#include "braid/base/error.h"
#include "braid/checkpoint/hdf5.h"

namespace braid::test {

namespace hdf5 = checkpoint::hdf5;

Arrays read_arrays(const fs::path& file, const std::string& group) {
  const hdf5::Handle opened = hdf5::open_file(file);
  const hdf5::Handle parent(H5Gopen2(opened, group.c_str(), H5P_DEFAULT), "open " + group);
  Arrays arrays;
  for (const std::string& name : hdf5::list_datasets(parent)) {
    const hdf5::Handle dataset(H5Dopen2(parent, name.c_str(), H5P_DEFAULT), "open " + name);
    Array& array = arrays[name];
    array.shape = hdf5::sizes_of(dataset);
    array.values.resize(
        std::reduce(array.shape.begin(), array.shape.end(), int64_t{1}, std::multiplies()));
    hdf5::check(
        H5Dread(dataset, H5T_NATIVE_FLOAT, H5S_ALL, H5S_ALL, H5P_DEFAULT, array.values.data()),
        "read " + name);
  }
  if (arrays.empty()) throw Error("{} has nothing in {}", file.string(), group);
  return arrays;
}

std::vector<double> read_attribute(const fs::path& file, const std::string& object,
                                   const char* name) {
  const hdf5::Handle opened = hdf5::open_file(file);
  const hdf5::Handle owner(H5Oopen(opened, object.c_str(), H5P_DEFAULT), "open " + object);
  if (!hdf5::has_attribute(owner, name)) return {};
  const hdf5::Handle attribute(H5Aopen(owner, name, H5P_DEFAULT), name);
  std::vector<double> values(
      H5Sget_simple_extent_npoints(hdf5::Handle(H5Aget_space(attribute), name)));
  hdf5::check(H5Aread(attribute, H5T_NATIVE_DOUBLE, values.data()), name);
  return values;
}

std::string read_text_attribute(const fs::path& file, const char* name) {
  return hdf5::read_text(hdf5::open_file(file), name);
}

void write_text_attribute(const fs::path& file, const char* name, const std::string& text) {
  const hdf5::Handle opened(H5Fopen(file.c_str(), H5F_ACC_RDWR, H5P_DEFAULT), file.string());
  hdf5::check(H5Adelete(opened, name), name);
  hdf5::write_attribute(opened, name, text);
}

}  // namespace braid::test
