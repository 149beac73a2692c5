#include <set>

#include "braid/checkpoint/reading.h"
#include "braid/checkpoint/store.h"

namespace braid::checkpoint {
namespace {

using hdf5::Handle;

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

// Each rank opens the file by itself.
void Store::read(const std::filesystem::path& path, const std::function<void(hid_t)>& work) {
  std::string damage;
  agree([&] {
    try {
      work(open_checkpoint(path));
    } catch (const InputError&) {
      throw;
    } catch (const Error& error) {
      damage = fmt::format("{}: {}", path.string(), error.what());
    }
  });
  for (const std::string& found : comm::all_gather(communicator_, damage)) {
    if (!found.empty()) throw Damaged(found);
  }
}

Header Store::read_header(const std::filesystem::path& path) {
  Header header;
  await(start([&] { read(path, [&](hid_t file) { header = header_of(file); }); }));
  return header;
}

void Store::load(const std::filesystem::path& path, std::span<const Shard> shards) {
  std::vector<uint64_t> found(shards.size());
  std::vector<std::optional<uint64_t>> expected(shards.size());
  const auto read_shards = [&](hid_t file) {
    check_names(file, shards);
    for (size_t i = 0; i < shards.size(); ++i) {
      const Shard& shard = shards[i];
      const Handle dataset(H5Dopen2(file, shard.path.c_str(), H5P_DEFAULT), "open " + shard.path);
      if (hdf5::sizes_of(dataset) != sizes_of(shard.shape)) {
        throw Error("its {} has shape {}, and this model's has {}; check the [model] section",
                    shard.path, describe(hdf5::sizes_of(dataset)), describe(sizes_of(shard.shape)));
      }
      expected[i] = stored_checksum(dataset);
      for_pieces(shard, [&](const Box& box, Address address) {
        const std::vector<float> values = read_finite(dataset, shard.path, box);
        found[i] += checksum(box, columns_of(shard.shape), values);
        device_.upload(values, address);
        note_progress();
      });
    }
  };
  await(start([&] {
    read(path, read_shards);
    found = comm::all_reduce(communicator_, found);
    for (size_t i = 0; i < shards.size(); ++i) {
      if (expected[i].value_or(found[i]) == found[i]) continue;
      throw Damaged(
          fmt::format("{}: its {} does not match its checksum", path.string(), shards[i].path));
    }
  }));
}

}  // namespace braid::checkpoint
