#include "braid/cluster/process_groups.h"

#include <map>
#include <set>

#include "braid/backend/cpu/threads.h"
#include "braid/base/text.h"
#include "braid/check/collective_cases.h"
#include "braid/comm/collectives/host.h"
#include "braid/comm/collectives/host_collectives.h"

namespace braid::cluster {
namespace {

bool joins_stages(parallel::GroupKind kind) {
  return kind == parallel::GroupKind::PipelineActivations ||
         kind == parallel::GroupKind::PipelineGradients;
}

/// The world only all-reduces a few numbers, and a pipeline stage talks only to its neighbours.
bool has_long_sums(parallel::GroupKind kind) {
  return kind != parallel::GroupKind::World && !joins_stages(kind);
}

std::vector<int> peers_in(parallel::GroupKind kind, const comm::Hierarchy& hierarchy) {
  std::vector<int> peers;
  for (int peer = 0; peer < hierarchy.size(); ++peer) {
    const int distance = std::abs(peer - hierarchy.rank());
    const bool is_neighbour = distance == 1 || distance == hierarchy.size() - 1;
    if (distance > 0 && (exchanges_all_to_all(kind) || (joins_stages(kind) && is_neighbour)))
      peers.push_back(peer);
  }
  // In a tree of one level, a short sum takes no send.
  const bool uses_tree = has_long_sums(kind) || hierarchy.levels().size() > 1;
  return peers.empty() && uses_tree ? hierarchy.peers() : peers;
}

}  // namespace

Route choose_route(Config::Comm::Backend wanted, bool has_backup_nics, backend::Backend& backend,
                   comm::Communicator& world) {
  if (backend.gpu_id().empty()) return {Route::kDirect};
  if (wanted == Config::Comm::Backend::Host || world.size() == 1) return {Route::kStaged};
  // NCCL takes ranks with different NCCL_HOSTIDs for different hosts, which lets tests share a GPU.
  const std::vector<std::string> gpus =
      comm::all_gather(world, backend.gpu_id() + environment("NCCL_HOSTID"));
  const auto distinct = static_cast<int64_t>(std::set(gpus.begin(), gpus.end()).size());
  std::string obstacle;
  if (distinct < world.size()) {
    obstacle = fmt::format("{} ranks share {}, which NCCL refuses", world.size(),
                           counted(distinct, "GPU"));
  } else if (has_backup_nics) {
    obstacle = "NCCL cannot fail over to a backup NIC";
  }
  for (const std::string& of_rank : comm::all_gather(world, backend.nccl_obstacle())) {
    if (obstacle.empty()) obstacle = of_rank;
  }
  if (obstacle.empty()) return {Route::kNccl};
  if (wanted == Config::Comm::Backend::Auto) return {Route::kStaged, obstacle};
  throw comm::SharedError(fmt::format("comm.backend is nccl, but {}; use host", obstacle), 2);
}

std::unique_ptr<comm::Collectives> connect_group(Route::Kind route, backend::Backend& backend,
                                                 comm::Communicator& members,
                                                 backend::NcclGroup group) {
  if (route == Route::kNccl) {
    group.rank = members.rank();
    group.size = members.size();
    group.hierarchy = &members.hierarchy();
    group.broadcast = [&](const std::string& text) { return comm::broadcast(members, text); };
    return backend.connect_nccl(group);
  }
  // The stream's sums then treat denormal numbers as zero, as every kernel does.
  members.stream().launch([] { cpu::use_threads(1); });
  return route == Route::kDirect ? comm::direct_collectives(members)
                                 : comm::staged_collectives(members, backend.device());
}

void compare_collectives(comm::Collectives& group, backend::Backend& backend,
                         comm::Communicator& members,
                         const std::function<check::KernelCases(comm::Collectives&)>& make_cases,
                         const VisitCase& visit) {
  const std::unique_ptr<backend::Backend> cpu = backend::open(backend::DeviceKind::Cpu);
  const auto direct = connect_group(Route::kDirect, *cpu, members, {});
  // Collectives need no workspace, so any target will do.
  const kernels::Target target = backend::target_of(backend::DeviceKind::Cpu, DType::F32, 1);
  const check::KernelCases cases = make_cases(group), references = make_cases(*direct);
  for (size_t i = 0; i < cases.size(); ++i) {
    visit(cases[i], [&] {
      const auto wanted = check::CaseRunner(*cpu, target, direct->stream()).run(references[i].run);
      return compare(check::CaseRunner(backend, target, group.stream()).run(cases[i].run), wanted);
    });
  }
}

ProcessGroups::ProcessGroups(const parallel::Communicators& communicators,
                             backend::Backend& backend, Route::Kind route, double timeout_seconds,
                             const Abort& abort)
    : communicators_(communicators), scratch_(backend.device()), by_kind_(parallel::kGroupKinds) {
  std::map<size_t, backend::NcclGroup> groups;  // By GroupKind.
  comm::agree(communicators.world(), [&] {
    for (size_t kind = 0; kind < parallel::kGroupKinds; ++kind) {
      const comm::Communicator* members = communicators.by_kind()[kind];
      if (members == nullptr || members->size() == 1) continue;
      const auto which = static_cast<parallel::GroupKind>(kind);
      backend::NcclGroup& group = groups[kind] = {.name = std::string(name_of(which)),
                                                  .peers = peers_in(which, members->hierarchy()),
                                                  .timeout_seconds = timeout_seconds,
                                                  .abort = abort};
      if (route != Route::kNccl) continue;
      group.scratch = blaming("NCCL", [&] {
        return scratch_.allocate("the " + group.name + " group", group.scratch_bytes);
      });
    }
  });

  std::string fault;
  for (const auto& [kind, group] : groups) {
    comm::Communicator& members = *communicators.by_kind()[kind];
    by_kind_[kind] = connect_group(route, backend, members, group);
    if (route == Route::kDirect) continue;
    const int64_t count = has_long_sums(static_cast<parallel::GroupKind>(kind)) ? 3000 : 2;
    const auto make_cases = [&](comm::Collectives& collectives) {
      return check::all_reduce_cases(collectives, members.rank(), count);
    };
    compare_collectives(*by_kind_[kind], backend, members, make_cases,
                        [&, name = group.name](const auto&, const auto& run) {
                          const std::string found = run().fault;
                          if (fault.empty() && !found.empty())
                            fault = fmt::format("in the {} group, {}", name, found);
                        });
  }
  comm::agree(communicators.world(), [&] {
    if (fault.empty()) return;
    throw InputError(
        "Braid will not use these GPUs, since {}; run 'braid check --device cuda' on the same "
        "ranks",
        fault);
  });
}

executor::GroupCollectives ProcessGroups::by_kind() const {
  executor::GroupCollectives groups;
  for (const auto& group : by_kind_) groups.push_back(group.get());
  return groups;
}

}  // namespace braid::cluster
