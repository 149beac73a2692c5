#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

// The manifest, sweep.json, lists a sweep's runs for its report. Each run's folder has an
// identity.json.

namespace braid::run {

/// Config values by key. `ranks` counts as a key.
using Values = std::map<std::string, std::string>;

/// One run of a sweep.
struct Row {
  std::string point;
  int ranks = 1;
  Values cells;        ///< The normalised values of the swept keys that the run does not ignore.
  Values listed;       ///< The values, as typed, of the keys that list several.
  std::string folder;  ///< Relative to the sweep's folder; empty if the run is impossible.
  std::string error;   ///< Why the run is impossible.

  /// A name such as "small, residual=mhc, seed=2"; empty if nothing tells the run from others.
  std::string name() const;
};

struct Manifest {
  static constexpr const char* kFile = "sweep.json";
  /// The files in a run's folder: its config, all its jobs' output, and its last job's events.
  static constexpr const char* kLaunched = "launch.ini";
  static constexpr const char* kLog = "train.log";
  static constexpr const char* kEvents = "events.jsonl";

  std::string title;
  std::vector<std::string> columns;  ///< The swept keys, in the file's order.
  std::vector<Row> rows;
  /// The first release recorded neither of these.
  std::string command;     ///< The latest that ran the sweep.
  int shared_threads = 0;  ///< If not 0, a rank's default threads, chosen for runs side by side.
};

void write_manifest(const std::filesystem::path& dir, const Manifest& manifest);
/// A file that is no manifest is an InputError.
Manifest read_manifest(const std::filesystem::path& dir);
/// Returns nothing if the file is absent, or is no manifest.
std::optional<Manifest> find_manifest(const std::filesystem::path& dir);

/// The run that a sweep has given a folder to. Folders of the first release have none.
struct Identity {
  std::string tag;  ///< A hash of all that the run computes from.
  Values inputs;    ///< A digest of the files of each key that names some.

  bool operator==(const Identity&) const = default;
};

void write_identity(const std::filesystem::path& run_dir, const Identity& identity);
std::optional<Identity> find_identity(const std::filesystem::path& run_dir);

}  // namespace braid::run
