#include <algorithm>
#include <cmath>
#include <optional>
#include <set>

#include "braid/base/file.h"
#include "braid/checkpoint/hdf5.h"
#include "braid/checkpoint/store.h"
#include "braid/comm/host.h"

namespace braid::checkpoint {
namespace {

using hdf5::Handle;

/// Each rank opens the file by itself. Whatever goes wrong with it is bad input.
void with_file(comm::Communicator& communicator, const std::filesystem::path& path,
               const std::function<void(hid_t)>& read) {
  comm::agree(communicator, [&] {
    if (!std::filesystem::is_regular_file(path))
      throw InputError("{} is not a file", path.string());
    try {
      const Handle file = hdf5::open_file(path);
      if (hdf5::has_attribute(file, "format_version")) {
        const uint64_t version = hdf5::read_number(file, "format_version");
        if (version > kFormatVersion) {
          throw Error("its format_version is {}, and this Braid reads up to {}; use a newer one",
                      version, kFormatVersion);
        }
      }
      read(file);
    } catch (const Error& error) {
      throw InputError("{}: {}", path.string(), error.what());
    }
  });
}

void check_names(hid_t file, std::span<const Shard> shards) {
  const auto group_of = [](const std::string& path) { return path.substr(0, path.find('/')); };
  const std::vector<std::string> listed = hdf5::list_datasets(file);
  std::set<std::string> others(listed.begin(), listed.end());
  std::set<std::string> groups;
  for (const Shard& shard : shards) {
    if (others.erase(shard.path) == 0) {
      throw Error("it has no {}; the [model] section must describe its model", shard.path);
    }
    groups.insert(group_of(shard.path));
  }
  for (const std::string& other : others) {
    if (groups.contains(group_of(other))) {
      throw Error("this model has no use for its {}; the [model] section must describe its model",
                  other);
    }
  }
}

}  // namespace

Header Store::read_header(const std::filesystem::path& path) {
  Header header;
  communicator_.stream().call([&] {
    with_file(communicator_, path, [&](hid_t file) {
      header = {static_cast<int64_t>(hdf5::read_number(file, "step")),
                hdf5::read_text(file, "config"), hdf5::read_number(file, "data_fingerprint")};
    });
  });
  return header;
}

void Store::load(const std::filesystem::path& path, std::span<const Shard> shards) {
  std::vector<uint64_t> found(shards.size());
  std::vector<std::optional<uint64_t>> expected(shards.size());
  const auto read = [&](hid_t file) {
    check_names(file, shards);
    for (size_t i = 0; i < shards.size(); ++i) {
      const Shard& shard = shards[i];
      const Handle dataset(H5Dopen2(file, shard.path.c_str(), H5P_DEFAULT), "open " + shard.path);
      if (hdf5::sizes_of(dataset) != sizes_of(shard.shape)) {
        throw Error("its {} has shape {}, and this model's has {}; check the [model] section",
                    shard.path, describe(hdf5::sizes_of(dataset)), describe(sizes_of(shard.shape)));
      }
      if (hdf5::has_attribute(dataset, "checksum")) {
        expected[i] = hdf5::read_number(dataset, "checksum");
      }
      for_pieces(shard, [&](const Box& box, Address address) {
        const std::vector<float> values = hdf5::read_box(dataset, box);
        if (!std::all_of(values.begin(), values.end(), [](float v) { return std::isfinite(v); })) {
          throw Error("its {} holds numbers that are not finite", shard.path);
        }
        found[i] += checksum(box, columns_of(shard.shape), values);
        device_.upload(values, address);
      });
    }
  };
  communicator_.stream().call([&] {
    with_file(communicator_, path, read);
    found = comm::all_reduce(communicator_, found);
    comm::agree(communicator_, [&] {
      for (size_t i = 0; i < shards.size(); ++i) {
        if (expected[i].value_or(found[i]) == found[i]) continue;
        throw InputError("{} is damaged: {} does not match its checksum", path.string(),
                         shards[i].path);
      }
    });
  });
}

}  // namespace braid::checkpoint
