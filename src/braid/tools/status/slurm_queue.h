#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace braid::status {

struct SlurmJob {
  std::string id;
  std::string state;  ///< Such as PENDING.
  std::optional<std::filesystem::file_time_type> started_at;
  std::string name;
};

/// The jobs of a folder's owner. It runs squeue only when it is asked, and once for each cluster.
class SlurmQueue {
 public:
  explicit SlurmQueue(const std::filesystem::path& dir);

  /// `cluster` is empty for the local one. Nothing if squeue has never answered.
  const std::optional<std::vector<SlurmJob>>& jobs(const std::string& cluster);

  /// Has the next question run squeue again. If that fails, its last answer stands.
  void expire() { asked_.clear(); }
  bool was_asked() const { return !asked_.empty(); }

 private:
  uint32_t owner_ = 0;
  std::vector<std::string> asked_;
  std::map<std::string, std::optional<std::vector<SlurmJob>>> answers_;
};

}  // namespace braid::status
