// Groups by name. Each is a sub-communicator of the world.

#include <hccl/hcom.h>

#include "braid/bindings/hccl/arguments.h"

using namespace braid;
using namespace braid::hccl;

namespace {

bool names_world(const char* group) {
  return group == nullptr || std::string_view(group) == HCCL_WORLD_GROUP;
}

/// Ranks may be threads, so a group must be on the device of the caller's world.
HcclComm handle_of_group(const char* group) {
  HcclComm found = HcclCommunicator::find(std::mem_fn(&HcclCommunicator::is_world));
  if (found != nullptr && !names_world(group)) {
    found = HcclCommunicator::find(
        [&, device = communicator_of(found)->device()](const HcclCommunicator& one) {
          return one.device() == device && one.name() == group;
        });
  }
  if (found != nullptr) return found;
  throw HcclError(HCCL_E_NOT_FOUND, "this device has no group {}",
                  names_world(group) ? HCCL_WORLD_GROUP : group);
}

std::shared_ptr<HcclCommunicator> group_named(const char* group) {
  return communicator_of(handle_of_group(group));
}

/// Stores what `answer` says of the group.
template <class Answer>
HcclResult ask(const char* function, const char* group, uint32_t* result, const Answer& answer) {
  return guarded(function, [&] {
    uint32_t& place = *not_null(result, "the place for the answer");
    place = static_cast<uint32_t>(answer(*group_named(group)));
  });
}

/// How many of the group's first `ranks` are on this rank's server.
int64_t neighbours_among(const HcclCommunicator& group, int ranks) {
  const auto server = [](const comm::Member& one) {
    return one.server.empty() ? one.primary.ip : one.server;
  };
  return std::ranges::count(std::span(group.members()).first(ranks),
                            server(group.members()[group.rank()]), server);
}

void destroy_group(HcclComm handle) {
  communicator_of(handle)->finish();
  HcclCommunicator::handles().take(handle);
}

HcclResult refuse_graph_engine(const char* function) {
  return guarded(function,
                 [] { throw HcclError(HCCL_E_NOT_SUPPORT, "Braid has no graph engine"); });
}

}  // namespace

HcclResult HcomCreateGroup(const char* group, uint32_t rankNum, uint32_t* rankIds) {
  return guarded(__func__, [&] {
    const std::string name = not_null(group, "group");
    if (name.empty() || name.size() >= COMM_NAME_MAX_LENGTH || names_world(group))
      throw InputError("a group's name has 1 to {} bytes, and is not {}", COMM_NAME_MAX_LENGTH - 1,
                       HCCL_WORLD_GROUP);
    const std::shared_ptr<HcclCommunicator> world = group_named(nullptr);
    const auto is_taken = [&](const HcclCommunicator& one) {
      return one.device() == world->device() && one.name() == name;
    };
    if (HcclCommunicator::find(is_taken) != nullptr)
      throw InputError("there is a group {} already", name);
    std::vector<int> ranks = read_ranks(rankIds, rankNum, world->size());
    std::ranges::sort(ranks);
    if (!std::ranges::binary_search(ranks, world->rank()))
      throw InputError("this is rank {}, which is not in the group", world->rank());
    const std::shared_ptr<HcclCommunicator> made = world->split(ranks, 0, {.name = name});
    made->is_group = true;
    HcclCommunicator::handles().add(made);
  });
}

HcclResult HcomDestroyGroup(const char* group) {
  return guarded(__func__, [&] {
    if (!group_named(not_null(group, "group"))->is_group)
      throw InputError("HcomCreateGroup did not make {}", group);
    destroy_group(handle_of_group(group));
  });
}

HcclResult HcomDestroy() {
  return guarded(__func__, [&] {
    const int device = group_named(nullptr)->device();
    const auto is_group = [&](const HcclCommunicator& one) {
      return one.is_group && one.device() == device;
    };
    while (HcclComm group = HcclCommunicator::find(is_group)) destroy_group(group);
  });
}

HcclResult HcomGetCommHandleByGroup(const char* group, HcclComm* comm) {
  return guarded(__func__, [&] { *not_null(comm, "comm") = handle_of_group(group); });
}

HcclResult HcomGetRankId(const char* group, uint32_t* rankId) {
  return ask(__func__, group, rankId, std::mem_fn(&HcclCommunicator::rank));
}

HcclResult HcomGetRankSize(const char* group, uint32_t* rankSize) {
  return ask(__func__, group, rankSize, std::mem_fn(&HcclCommunicator::size));
}

HcclResult HcomGetLocalRankId(const char* group, uint32_t* localRankId) {
  return ask(__func__, group, localRankId,
             [](const HcclCommunicator& one) { return neighbours_among(one, one.rank()); });
}

HcclResult HcomGetLocalRankSize(const char* group, uint32_t* localRankSize) {
  return ask(__func__, group, localRankSize,
             [](const HcclCommunicator& one) { return neighbours_among(one, one.size()); });
}

HcclResult HcomGetWorldRankFromGroupRank(const char* group, uint32_t groupRank,
                                         uint32_t* worldRank) {
  return ask(__func__, group, worldRank, [&](const HcclCommunicator& one) {
    return one.world_ranks()[Caller{one.rank(), one.size()}.peer(groupRank, "groupRank")];
  });
}

HcclResult HcomGetGroupRankFromWorldRank(uint32_t worldRank, const char* group,
                                         uint32_t* groupRank) {
  return ask(__func__, group, groupRank, [&](const HcclCommunicator& one) {
    const auto found = std::ranges::find(one.world_ranks(), int64_t{worldRank});
    if (found == one.world_ranks().end())
      throw InputError("rank {} is not in the group", worldRank);
    return found - one.world_ranks().begin();
  });
}

HcclResult HcomExecInitialize() { return refuse_graph_engine(__func__); }
HcclResult HcomExecFinalize() { return refuse_graph_engine(__func__); }
