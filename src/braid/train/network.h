#pragma once

#include <string>
#include <vector>

#include "braid/comm/communicator.h"
#include "braid/comm/mpi/session.h"
#include "braid/comm/tcp/mesh.h"
#include "braid/train/config.h"

namespace braid::train {

/// The links that the `comm` keys ask for: TCP where there is a backup NIC, and MPI elsewhere. All
/// ranks make it together, and call `traffic` together.
class Network {
 public:
  /// Moves `communicator` onto those links. A fault in the settings is a SharedError.
  Network(const Config::Comm& config, const comm::mpi::Session& session,
          comm::Communicator& communicator);

  /// Which links are protected. Empty if none is.
  const std::string& summary() const { return summary_; }
  const std::vector<std::string>& warnings() const { return warnings_; }

  /// Over all protected links.
  comm::tcp::Traffic traffic();

 private:
  /// Listens, and returns the links to `members` once they are up.
  std::unique_ptr<comm::tcp::Mesh> protect(comm::tcp::MeshPlan plan, const Config::Comm& config,
                                           std::unique_ptr<comm::Transport> mpi);
  void warn_if_mpi_shares(const comm::Member& own);

  comm::Communicator& communicator_;
  comm::tcp::Mesh* mesh_ = nullptr;  // The communicator owns it.
  std::string summary_;
  std::vector<std::string> warnings_;
};

}  // namespace braid::train
