#include "braid/run/manifest.h"

#include <fcntl.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "braid/base/error.h"
#include "braid/base/file.h"

namespace braid::run {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Row, point, ranks, cells, listed, folder, error)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Manifest, title, columns, rows, command, shared_threads)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Identity, tag, inputs)

constexpr const char* kIdentityFile = "identity.json";

std::string Row::name() const {
  std::string text = point;
  for (const auto& [key, value] : listed) {
    const bool is_clear_alone = key.starts_with("model.") || key.starts_with("train.") ||
                                key.starts_with("parallel.") || key == "optim.lr";
    text += text.empty() ? "" : ", ";
    text += key == "model.residual"
                ? value
                : fmt::format("{}={}", key.substr(is_clear_alone ? key.find('.') + 1 : 0), value);
  }
  return text;
}

void write_manifest(const std::filesystem::path& dir, const Manifest& manifest) {
  replace_file(dir / Manifest::kFile, nlohmann::json(manifest).dump(
                                          2, ' ', false, nlohmann::json::error_handler_t::replace) +
                                          "\n");
}

Manifest read_manifest(const std::filesystem::path& dir) {
  if (std::optional<Manifest> manifest = find_manifest(dir)) return std::move(*manifest);
  throw InputError("{} is not as a sweep wrote it; run the sweep again",
                   (dir / Manifest::kFile).string());
}

std::optional<Manifest> find_manifest(const std::filesystem::path& dir) {
  using nlohmann::json;
  constexpr int kRowDepth = 2, kMostTokensInRow = 100'000;
  const std::filesystem::path file = dir / Manifest::kFile;
  if (!std::filesystem::is_regular_file(file)) return std::nullopt;
  std::ifstream text(file);
  if (!text) File(file, O_RDONLY).fail("read");
  // Only one row at a time is held as JSON, so no file takes much more memory than its size.
  std::vector<Row> rows;
  int tokens = 0;
  const auto take_row = [&](int depth, json::parse_event_t event, json& parsed) {
    if (++tokens > kMostTokensInRow) throw std::length_error("a row");
    if (depth != kRowDepth || event != json::parse_event_t::object_end) return true;
    parsed.get_to(rows.emplace_back());
    tokens = 0;
    return false;
  };
  try {
    json fields{{"command", ""}, {"shared_threads", 0}};
    fields.update(json::parse(text, take_row));
    Manifest manifest = fields;
    manifest.rows = std::move(rows);
    return manifest;
  } catch (const json::exception&) {
    return std::nullopt;
  } catch (const std::length_error&) {
    return std::nullopt;
  }
}

// A sweep writes one for each run, and again if it is lost, so it is not synced.
void write_identity(const std::filesystem::path& run_dir, const Identity& identity) {
  File(run_dir / kIdentityFile, O_WRONLY | O_CREAT | O_TRUNC)
      .write(nlohmann::json(identity).dump(2) + "\n");
}

std::optional<Identity> find_identity(const std::filesystem::path& run_dir) {
  constexpr int64_t kMostBytes = 4096;
  const std::filesystem::path file = run_dir / kIdentityFile;
  if (!std::filesystem::is_regular_file(file)) return std::nullopt;
  try {
    return nlohmann::json::parse(File(file, O_RDONLY).read_at(0, kMostBytes)).get<Identity>();
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
}

}  // namespace braid::run
