#include "braid/train/packing_counts.h"

#include <nlohmann/json.hpp>

#include "braid/base/file.h"
#include "braid/checkpoint/folder.h"
#include "braid/comm/collectives/host.h"

namespace braid::data {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PackingCount, windows, documents, cut, padding)
}  // namespace braid::data

namespace braid::train {
namespace {

constexpr const char* kPackingFile = "packing.json";

std::string packing_text(const PackingCounts& counts) { return nlohmann::json(counts).dump(); }

PackingCounts parse_packing(const std::string& text) {
  return nlohmann::json::parse(text).get<PackingCounts>();
}

}  // namespace

PackingCounts kept_packing(const std::filesystem::path& run_dir) try {
  if (checkpoint::Folder::of_run(run_dir).steps().empty()) return {};
  return parse_packing(read_file(run_dir / kPackingFile));
} catch (const std::exception&) {
  return {};  // They are counted again.
}

void keep_packing(const std::filesystem::path& run_dir, const PackingCounts& counts) {
  if (!counts.empty()) replace_file(run_dir / kPackingFile, packing_text(counts) + "\n");
}

PackingCounts gather_packing(
    const std::filesystem::path& run_dir, comm::Communicator& world,
    const std::function<PackingCounts(const PackingCounts&)>& count_share) {
  PackingCounts counts = parse_packing(
      comm::from_first_rank(world, [&] { return packing_text(kept_packing(run_dir)); }));
  std::string own;
  comm::agree(world, [&] { own = packing_text(count_share(counts)); });
  for (const std::string& text : comm::all_gather(world, own)) {
    for (const auto& [key, share] : parse_packing(text)) counts[key].append(share);
  }
  return counts;
}

}  // namespace braid::train
