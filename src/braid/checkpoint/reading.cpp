#include "braid/checkpoint/reading.h"

#include <fcntl.h>

#include <set>
#include <thread>

#include "braid/base/error.h"
#include "braid/base/file.h"

namespace braid::checkpoint {
namespace {

/// Whether the file has changed since `written_at`, or does within a second of that. One that is
/// still being copied looks cut short, or full of holes.
bool is_changing(const std::filesystem::path& path, std::filesystem::file_time_type written_at) {
  using namespace std::chrono_literals;
  const auto since = std::filesystem::file_time_type::clock::now() - written_at;
  std::this_thread::sleep_for(std::clamp<std::chrono::nanoseconds>(1s - since, 0s, 1s));
  return std::filesystem::last_write_time(path) != written_at;
}

std::string damage_met(const std::filesystem::path& path, const std::function<void()>& read) {
  std::error_code is_missing;
  const auto written_at = std::filesystem::last_write_time(path, is_missing);
  try {
    read();
    return "";
  } catch (const hdf5::Corrupt& error) {
    if (!is_changing(path, written_at)) return error.what();
    throw InputError("cannot use {}: another program is still writing it", path.string());
  } catch (const InputError&) {
    throw;
  } catch (const std::runtime_error& error) {
    throw InputError("cannot use {}: {}", path.string(), error.what());
  }
}

std::vector<float> if_finite(std::vector<float> values, const std::string& name) {
  if (!are_finite(values)) throw hdf5::Corrupt("its {} holds numbers that are not finite", name);
  return values;
}

/// An object may lie in another file than the link to it.
std::string file_name_of(hid_t object) {
  std::string name(hdf5::check(H5Fget_name(object, nullptr, 0), "find a tensor") + 1, '\0');
  H5Fget_name(object, name.data(), name.size());
  return name;
}

/// Reads long runs of the file, also where the box has only some of the columns.
std::vector<float> read_at_offset(const File& file, int64_t offset, const Shard& shard,
                                  const Box& box) {
  constexpr int64_t kRunBytes = int64_t{4} << 20;
  constexpr int64_t kFloat = sizeof(float);
  const int64_t stride = columns_of(shard.shape) * kFloat, width = box.columns.size() * kFloat;
  std::vector<float> values(box.size());
  for_blocks(box.rows, ceil_div(kRunBytes, stride), [&](Range rows) {
    const int64_t size = (rows.size() - 1) * stride + width;
    const std::string run =
        file.read_at(offset + rows.begin * stride + box.columns.begin * kFloat, size);
    if (std::ssize(run) < size) throw hdf5::Corrupt("its {} is cut short", shard.path);
    char* to = reinterpret_cast<char*>(values.data()) + (rows.begin - box.rows.begin) * width;
    if (width == stride) return void(run.copy(to, size));
    for (int64_t row = 0; row < rows.size(); ++row) run.copy(to + row * width, width, row * stride);
  });
  return if_finite(std::move(values), shard.path);
}

}  // namespace

hdf5::Handle open_checkpoint(const std::filesystem::path& path) {
  if (!std::filesystem::is_regular_file(path)) throw InputError("{} is not a file", path.string());
  File(path, O_RDONLY).read_at(0, 1);  // HDF5's words for a refusal are obscure.
  hdf5::Handle file = hdf5::open_file(path);
  if (hdf5::has_attribute(file, "format_version")) {
    const uint64_t version = hdf5::read_number(file, "format_version");
    if (version > kFormatVersion) {
      throw InputError(
          "{}: its format_version is {}, and this Braid reads up to {}; use a newer one",
          path.string(), version, kFormatVersion);
    }
  }
  return file;
}

std::string find_damage(const std::filesystem::path& path, const std::function<void(hid_t)>& work) {
  hdf5::silence();
  return damage_met(path, [&] { work(open_checkpoint(path)); });
}

void with_checkpoint(const std::filesystem::path& path, const std::function<void(hid_t)>& work) {
  if (const std::string damage = find_damage(path, work); !damage.empty())
    throw InputError("{} is damaged, or is no checkpoint: {}", path.string(), damage);
}

Header header_of(hid_t file) {
  const auto number = [&](const char* name) {
    return static_cast<int64_t>(hdf5::read_number(file, name));
  };
  Header header{number("step"), hdf5::read_text(file, "config"),
                hdf5::read_number(file, "data_fingerprint")};
  if (hdf5::has_attribute(file, "tokens"))
    header.position = {number("data_position"), number("tokens")};
  if (hdf5::has_attribute(file, "history"))
    header.history = parse_history(hdf5::read_text(file, "history"));
  return header;
}

void check_tensors(hid_t file, std::span<const Shard> shards) {
  const std::vector<std::string> listed = hdf5::list_datasets(file);
  std::set<std::string> others(listed.begin(), listed.end());
  for (const Shard& shard : shards) {
    if (others.erase(shard.path) > 0) continue;
    throw Error("it has no {}; {}", shard.path,
                shard.path.starts_with("params/")
                    ? "the [model] section must describe its model"
                    : "to change optim.name, or to train a weight that was frozen, start from it "
                      "with train.init");
  }
  for (const std::string& other : others) {
    if (!other.starts_with("params/")) continue;
    throw Error("this model has no use for its {}; the [model] section must describe its model",
                other);
  }
  for (const Shard& shard : shards) {
    const std::vector<int64_t> sizes = hdf5::sizes_of(hdf5::open_dataset(file, shard.path));
    if (sizes == sizes_of(shard.shape)) continue;
    throw Error("its {} has shape {}, and this model's has {}; check the [model] section",
                shard.path, describe(sizes), describe(sizes_of(shard.shape)));
  }
}

std::optional<uint64_t> stored_checksum(hid_t dataset) {
  if (!hdf5::has_attribute(dataset, "checksum")) return std::nullopt;
  return hdf5::read_number(dataset, "checksum");
}

void read_verified(hid_t dataset, const std::string& name,
                   const std::function<void(const std::vector<float>&)>& take) {
  const std::vector<int64_t> sizes = hdf5::sizes_of(dataset);
  if (sizes.empty() || sizes.size() > 2 || sizes.back() == 0)
    throw hdf5::Corrupt("its {} is no vector or matrix", name);
  const int64_t width = sizes.size() == 2 ? sizes[1] : 1;
  uint64_t found = 0;
  for_chunks({.boxes = {{{0, sizes[0]}, {0, width}}}}, [&](const Box& box, Address) {
    const std::vector<float> values = read_finite(dataset, name, box);
    found += checksum(box, width, values);
    take(values);
  });
  if (stored_checksum(dataset).value_or(found) != found)
    throw hdf5::Corrupt("its {} does not match its checksum", name);
}

std::vector<float> read_finite(hid_t dataset, const std::string& name, const Box& box) {
  return if_finite(hdf5::read_box(dataset, box), name);
}

std::vector<StoredTensor> locate_tensors(hid_t file, std::span<const Shard> shards) {
  check_tensors(file, shards);
  hsize_t file_bytes = 0;
  hdf5::check(H5Fget_filesize(file, &file_bytes), "find the file's size");
  std::vector<StoredTensor> stored;
  for (const Shard& shard : shards) {
    const hdf5::Handle dataset = hdf5::open_dataset(file, shard.path);
    const hdf5::Handle type(H5Dget_type(dataset), "read a tensor's type");
    const haddr_t offset = H5Dget_offset(dataset);
    stored.push_back({{}, stored_checksum(dataset)});
    // HDF5 reads a tensor whose address is undefined or damaged, and says what is wrong with it.
    if (file_name_of(dataset) == file_name_of(file) && offset < file_bytes &&
        H5Tequal(type, H5T_NATIVE_FLOAT) > 0)
      stored.back().offset = static_cast<int64_t>(offset);
  }
  return stored;
}

std::string read_shards(const std::filesystem::path& path, std::span<const Shard> shards,
                        std::span<const StoredTensor> stored, const TakeChunk& take) {
  return damage_met(path, [&] {
    const File bytes(path, O_RDONLY);
    std::optional<hdf5::Handle> file;
    for (size_t i = 0; i < shards.size(); ++i) {
      const Shard& shard = shards[i];
      const auto read = [&](const Box& box) {
        if (const std::optional<int64_t> offset = stored[i].offset)
          return read_at_offset(bytes, *offset, shard, box);
        if (!file) file.emplace(open_checkpoint(path));
        return read_finite(hdf5::open_dataset(*file, shard.path), shard.path, box);
      };
      for_chunks(shard, [&](const Box& box, Address address) { take(i, box, address, read(box)); });
    }
  });
}

}  // namespace braid::checkpoint
