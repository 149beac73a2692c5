#include "braid/telemetry/trace.h"

#include <fcntl.h>
#include <unistd.h>

#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>

#include "braid/base/file.h"
#include "braid/base/log.h"
#include "braid/base/text.h"
#include "braid/base/units.h"
#include "braid/comm/collectives/host.h"
#include "braid/parallel/device_mesh.h"

namespace braid::telemetry {
namespace {

using Json = nlohmann::ordered_json;

/// Viewers expect a thread's number to be unique in the file, and treat 0 as special.
int process_of(int rank) { return rank + 1; }
constexpr int kStreams = parallel::kGroupKinds + 1;
int thread_of(int rank, size_t stream) { return kStreams * rank + static_cast<int>(stream) + 1; }

constexpr std::string_view kFirstLine = R"({"traceEvents": [)";
constexpr std::string_view kEnd = "\n]}\n";

std::string entry(const Json& event) { return ",\n" + event.dump(); }

/// Writes `entries` after the events of an open file, whose size so far is `bytes`, and ends the
/// list. Returns the new size.
int64_t append_entries(const File& file, int64_t bytes, const std::string& entries) {
  const int64_t at = bytes == 0 ? 0 : bytes - std::ssize(kEnd);
  const std::string text = bytes == 0 ? fmt::format("{}{}{}", kFirstLine, entries.substr(1), kEnd)
                                      : fmt::format("{}{}", entries, kEnd);
  if (::lseek(file.descriptor(), at, SEEK_SET) < 0) file.fail("seek in");
  file.write(text);
  return at + std::ssize(text);
}

}  // namespace

Trace::Trace(const std::filesystem::path& dir, int64_t resumed_step,
             comm::Communicator& communicator)
    : communicator_(communicator) {
  double end_us = 0;
  comm::on_first_rank(communicator, [&] {
    if (std::filesystem::is_regular_file(dir / "trace.json"))
      end_us = keep_up_to(dir / "trace.json", resumed_step);
  });
  // The ranks leave a collective at nearly one moment, which lines up their clocks.
  const uint64_t start_us =
      comm::all_reduce(communicator, {static_cast<uint64_t>(std::ceil(end_us))})[0];
  origin_ = now_seconds() - 1e-6 * static_cast<double>(start_us);
}

/// Returns when the last event that it keeps ends. The last line ends the list, or a crash has torn
/// it.
double Trace::keep_up_to(const std::filesystem::path& file, int64_t step) {
  std::ifstream lines(file);
  std::string line(kFirstLine.size() + 1, ' ');
  if (!lines.read(line.data(), std::ssize(line)) || line != fmt::format("{}\n", kFirstLine))
    return 0;
  const File copy(temporary_name(file), O_WRONLY | O_CREAT | O_TRUNC);
  double end_us = 0;
  bool is_braids = false;
  try {
    while (std::getline(lines, line) && lines.peek() != EOF) {
      const Json event = Json::parse(line.substr(0, line.rfind('}') + 1));
      is_braids = true;
      if (event.at("ph") == "M" || event.at("args").at("step") > step) continue;
      end_us = std::max(end_us, event.at("ts").get<double>() + event.at("dur").get<double>());
      bytes_ =
          append_entries(copy, bytes_, name_track(event.at("pid"), event.at("tid")) + entry(event));
    }
  } catch (const Json::exception&) {
    is_braids = false;
  }
  if (!is_braids) {
    bytes_ = 0;  // So `add` will set the file aside.
    std::filesystem::remove(temporary_name(file));
    return 0;
  }
  commit_file(file);
  if (bytes_ == 0) std::filesystem::remove(file);
  return end_us;
}

void Trace::add(const std::filesystem::path& dir, int64_t step,
                std::span<const executor::NodeTiming> spans) {
  // Times are in eighths of a microsecond, which add exactly, so spans never seem to overlap.
  const auto microseconds = [&](double moment) { return std::floor(8e6 * (moment - origin_)) / 8; };
  const int rank = communicator_.rank();
  std::string own;
  for (const executor::NodeTiming& span : spans) {
    const graph::Node& node = *span.node;
    const Json event({{"name", node.op->name()},
                      {"cat", graph::name_of(node.segment)},
                      {"ph", "X"},
                      {"ts", microseconds(span.begin)},
                      {"dur", microseconds(span.end) - microseconds(span.begin)},
                      {"pid", process_of(rank)},
                      {"tid", thread_of(rank, executor::stream_of(node))},
                      {"args", {{"step", step}, {"sublayer", node.scope.sublayer}}}});
    own += event.dump() + "\n";
  }
  const std::string all = comm::concatenate_on_first(communicator_, std::move(own));
  if (all.empty()) return;
  const std::filesystem::path path = dir / "trace.json";
  if (std::filesystem::exists(path) &&
      std::cmp_not_equal(std::filesystem::file_size(path), bytes_)) {
    log_warning(fmt::format("{} is not as Braid wrote it, so it is now {}", path.string(),
                            set_aside(path, ".earlier").filename().string()));
  }
  const File file(path, O_WRONLY | O_CREAT);
  if (file.size() == 0) tracks_.clear();
  std::string entries;
  for (const std::string& line : split_text(all, '\n')) {
    const Json event = Json::parse(line);
    entries += name_track(event.at("pid"), event.at("tid")) + entry(event);
  }
  bytes_ = append_entries(file, file.size(), entries);
}

/// The entries that name a track and its process, unless the file has them.
std::string Trace::name_track(int process, int thread) {
  const auto name = [&](const char* what, const std::string& label) {
    return entry({{"name", what},
                  {"ph", "M"},
                  {"pid", process},
                  {"tid", thread},
                  {"args", {{"name", label}}}});
  };
  if (!tracks_.emplace(process, thread).second) return "";
  const bool is_new_process = tracks_.emplace(process, 0).second;
  const int stream = (thread - 1) % kStreams;
  return (is_new_process ? name("process_name", fmt::format("rank {}", process - 1)) : "") +
         name("thread_name",
              stream == 0 ? "compute"
                          : fmt::format("communication: {}",
                                        name_of(static_cast<parallel::GroupKind>(stream - 1))));
}

}  // namespace braid::telemetry
