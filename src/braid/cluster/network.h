#pragma once

#include <string>
#include <vector>

#include "braid/comm/collectives/communicator.h"
#include "braid/comm/mpi/session.h"
#include "braid/comm/tcp/tcp_transport.h"
#include "braid/config/config.h"

namespace braid::cluster {

/// The links that the `comm` keys ask for: TCP where there is a backup NIC, and MPI elsewhere. All
/// ranks construct their Network together.
class Network {
 public:
  /// Moves `communicator` onto the network's links, along its hierarchy. A fault in the settings is
  /// a SharedError.
  Network(const Config::Comm& config, const comm::mpi::Session& session,
          comm::Communicator& communicator);

  /// Makes a transport for a process group, which will use only the links to `peers`.
  std::unique_ptr<comm::Transport> connect(const std::vector<int>& peers);

  /// A log line that says which links have a backup NIC. It is empty if none has.
  const std::string& summary() const { return summary_; }
  const std::vector<std::string>& warnings() const { return warnings_; }

  /// This rank's share of the job's traffic over the links that have a backup NIC.
  comm::tcp::Traffic traffic();

 private:
  void listen();
  std::unique_ptr<comm::Transport> connect(comm::tcp::TransportPlan plan);
  void warn_if_mpi_shares(const comm::Member& own);

  const comm::mpi::Session& session_;
  comm::Communicator& communicator_;
  comm::tcp::TransportPlan plan_;
  std::vector<comm::tcp::NicOrder> orders_;
  std::shared_ptr<comm::tcp::Endpoint> endpoint_;     // Null if no link has a backup NIC.
  std::vector<comm::tcp::TcpTransport*> transports_;  // Their communicators own them.
  std::string summary_;
  std::vector<std::string> warnings_;
};

}  // namespace braid::cluster
