#include "braid/comm/tcp/tcp_transport.h"

#include <barrier>

#include "braid/comm/collectives/host.h"
#include "braid/comm/tcp/ledger.h"
#include "support/checks.h"
#include "support/collectives.h"
#include "support/relay.h"
#include "support/thread_ranks.h"

namespace braid::test {
namespace {

namespace tcp = comm::tcp;
using comm::Communicator;
using comm::Failure;
using comm::Nic;
using namespace std::chrono_literals;

/// Thread ranks whose primary NIC is 127.0.0.1, and whose backup is 127.0.0.2.
struct Cluster {
  tcp::Token secret = tcp::random_token();
  tcp::TransportPlan plan{.timeouts = {.connect = 60, .operation = 60, .failover = 30}};
  std::vector<std::shared_ptr<tcp::Endpoint>> endpoints;
  std::map<Nic, std::list<Relay>> relays;
  std::vector<std::unique_ptr<comm::Transport>> others;

  explicit Cluster(int ranks) : others(ranks) {
    for (int rank = 0; rank < ranks; ++rank) {
      plan.members.push_back({{"127.0.0.1"}, {"127.0.0.2"}, std::to_string(rank)});
      endpoints.push_back(tcp::listen(plan.members.back(), secret));
    }
  }

  void add_relays(double failover_seconds) {
    plan.timeouts.failover = failover_seconds;
    for (comm::Member& member : plan.members) {
      member.primary = relays[Nic::Primary].emplace_back(member.primary).address();
      member.backup = relays[Nic::Backup].emplace_back(member.backup).address();
    }
  }

  void silence(Nic nic, int64_t after_bytes = 0) {
    for (Relay& relay : relays.at(nic)) relay.bytes_until_silence = after_bytes;
  }
  void mend(Nic nic) { silence(nic, INT64_MAX); }

  void run(const std::function<void(Communicator&, tcp::TcpTransport&)>& body) {
    on_threads(static_cast<int>(endpoints.size()), [&](int rank) {
      tcp::TransportPlan own = plan;
      own.rank = rank;
      for (size_t peer = 0; others[rank] && peer < endpoints.size(); ++peer) {
        own.elsewhere.push_back(static_cast<int>(peer) / 2 == rank / 2);
      }
      auto owner =
          std::make_unique<tcp::TcpTransport>(endpoints[rank], own, std::move(others[rank]));
      tcp::TcpTransport& transport = *owner;
      Communicator communicator(std::move(owner));
      transport.await_links();
      body(communicator, transport);
    });
  }
};

int64_t failovers(Communicator& c, tcp::TcpTransport& transport) {
  c.barrier();
  return static_cast<int64_t>(
      comm::all_reduce(c, {static_cast<uint64_t>(transport.traffic().failovers)})[0]);
}

/// The NICs over which this rank receives during some collectives.
std::string nics_in_use(Communicator& c, tcp::TcpTransport& transport) {
  check_random_collectives(c, 2, 100);
  const tcp::Traffic before = transport.traffic();
  check_random_collectives(c, 2, 100);
  const tcp::Traffic after = transport.traffic();
  return std::string(after.primary_bytes > before.primary_bytes ? "primary" : "") +
         (after.backup_bytes > before.backup_bytes ? "backup" : "");
}

TEST(TcpTransport, HasTheCollectivesPropertiesOnOneToSevenRanks) {
  for (int ranks = 1; ranks <= 7; ++ranks) {
    Cluster cluster(ranks);
    cluster.plan.sends_eagerly = ranks % 2 == 0;
    cluster.run([](Communicator& c, tcp::TcpTransport&) { check_all_properties(c); });
  }
}

TEST(TcpTransport, HasThemWithSomeLinksOnAnotherTransport) {
  for (int ranks = 1; ranks <= 7; ++ranks) {
    Cluster cluster(ranks);
    cluster.plan.sends_eagerly = ranks % 2 == 1;
    cluster.others = memory_transports(ranks);
    cluster.run([](Communicator& c, tcp::TcpTransport&) { check_all_properties(c); });
  }
}

TEST(TcpTransport, CarriesAHugeMessage) {
  Cluster(2).run([](Communicator& c, tcp::TcpTransport&) { check_huge_message(c); });
}

TEST(TcpTransport, LosesNoByteWhereverConnectionsBreak) {
  for (const bool is_eager : {false, true}) {
    Cluster cluster(3);
    cluster.plan.sends_eagerly = is_eager;
    cluster.add_relays(30);
    for (Relay& relay : cluster.relays[Nic::Primary]) relay.bytes_per_connection = 20'000;
    cluster.run([](Communicator& c, tcp::TcpTransport& transport) {
      for (uint64_t seed = 0; seed < 12; ++seed) check_random_collectives(c, seed, 3000);
      EXPECT_GT(transport.traffic().primary_bytes, 500'000);
    });
  }
}

TEST(TcpTransport, AnEagerMessageOutlivesItsBufferItsNicAndItsSender) {
  Cluster cluster(2);
  cluster.plan.sends_eagerly = true;
  cluster.add_relays(0.3);
  cluster.run([&](Communicator& c, tcp::TcpTransport& transport) {
    int64_t value = c.rank() == 0 ? 42 : 0;
    if (c.rank() == 1) {
      transport.swap({0, {}}, {0, comm::writable_bytes_of(value)});
      EXPECT_EQ(value, 42);
      return;
    }
    cluster.silence(Nic::Primary);
    transport.swap({1, comm::bytes_of(value)}, {1, {}});
    value = 0;
  });
}

TEST(TcpTransport, ALinkReturnsToAMendedNic) {
  Cluster cluster(2);
  cluster.add_relays(0.3);
  cluster.run([&](Communicator& c, tcp::TcpTransport& transport) {
    c.barrier();
    if (c.rank() == 0) cluster.silence(Nic::Primary, 1000);
    check_random_collectives(c, 1, 1000);
    EXPECT_EQ(nics_in_use(c, transport), "backup");
    c.barrier();
    cluster.mend(Nic::Primary);
    const auto are_back = [&] {
      return comm::all_reduce(c, {nics_in_use(c, transport) == "primary" ? 1U : 0U})[0] == 2;
    };
    int looks = 0;
    while (!are_back() && ++looks < 600) std::this_thread::sleep_for(50ms);
    EXPECT_LT(looks, 600);
    EXPECT_EQ(failovers(c, transport), 1);
  });
}

TEST(TcpTransport, GivesUpWhenItsRetriesAreSpent) {
  Cluster cluster(2);
  cluster.add_relays(0.5);
  cluster.plan.timeouts.retry_interval = 0.2;
  cluster.plan.timeouts.most_retries = 3;
  std::barrier both(2);
  cluster.run([&](Communicator& c, tcp::TcpTransport& transport) {
    both.arrive_and_wait();
    cluster.silence(Nic::Primary);
    c.barrier();  // One retry is enough.
    both.arrive_and_wait();
    cluster.silence(Nic::Backup);
    EXPECT_THAT(error_of<Failure>([&] { c.barrier(); }), HasSubstr("MaxCnt allows no more"));
    EXPECT_EQ(transport.failure().value().cause(), comm::Cause::RetriesSpent);
  });
}

TEST(TcpTransport, ASilentLinkMovesInMidOperationAndCanMoveBack) {
  Cluster cluster(3);
  cluster.add_relays(1);
  testing::internal::CaptureStdout();
  cluster.run([&](Communicator& c, tcp::TcpTransport& transport) {
    for (const Nic cut : {Nic::Primary, Nic::Backup}) {
      c.barrier();
      if (c.rank() == 0) {
        cluster.mend(cut == Nic::Primary ? Nic::Backup : Nic::Primary);
        cluster.silence(cut, 50'000);
      }
      for (uint64_t seed = 1; seed < 5; ++seed) check_random_collectives(c, seed, 10'000);
      EXPECT_EQ(nics_in_use(c, transport), cut == Nic::Primary ? "backup" : "primary");
    }
    EXPECT_EQ(failovers(c, transport), 2 * 3);
  });
  const std::string log = testing::internal::GetCapturedStdout();
  const comm::Members& members = cluster.plan.members;
  const std::string warning = fmt::format(
      "between rank 0 and rank 2 fell silent on the primary NIC ({} to {}), and has moved to the "
      "backup "
      "({} to {})",
      members[0].primary.text(), members[2].primary.text(), members[0].backup.text(),
      members[2].backup.text());
  EXPECT_THAT(log, HasSubstr(warning));
  EXPECT_EQ(std::count(log.begin(), log.end(), '\n'), 2 * 3) << log;
}

TEST(TcpTransport, StartsOnTheBackupIfThePrimaryIsDead) {
  Cluster cluster(2);
  cluster.add_relays(0.5);
  cluster.silence(Nic::Primary);
  cluster.run([](Communicator& c, tcp::TcpTransport& transport) {
    EXPECT_EQ(nics_in_use(c, transport), "backup");
  });
}

TEST(TcpTransport, MovesInTimeEvenIfTheTimeoutIsShorterThanTheFailovers) {
  Cluster cluster(2);
  cluster.add_relays(30);
  cluster.plan.timeouts.operation = 4;
  cluster.run([&](Communicator& c, tcp::TcpTransport& transport) {
    cluster.silence(Nic::Primary, 1000);
    check_random_collectives(c, 1, 1000);
    EXPECT_EQ(nics_in_use(c, transport), "backup");
  });
}

TEST(TcpTransport, WarnsOfABackupThatDoesNotAnswer) {
  Cluster cluster(2);
  cluster.add_relays(0.5);
  cluster.silence(Nic::Backup);
  testing::internal::CaptureStdout();
  cluster.run([](Communicator& c, tcp::TcpTransport&) {
    std::this_thread::sleep_for(2s);
    c.barrier();
  });
  EXPECT_THAT(testing::internal::GetCapturedStdout(),
              HasSubstr("is not protected for now: its backup NIC"));
}

TEST(TcpTransport, ABusyPeerIsNoDeadLink) {
  Cluster cluster(2);
  cluster.plan.timeouts.failover = 0.5;
  cluster.run([](Communicator& c, tcp::TcpTransport& transport) {
    // More than the sockets hold, so the sender is held up too.
    std::vector<std::byte> bytes(size_t{32} << 20);
    if (c.rank() == 1) std::this_thread::sleep_for(2s);
    c.rank() == 0 ? transport.swap({1, bytes}, {1, {}}) : transport.swap({0, {}}, {0, bytes});
    EXPECT_EQ(failovers(c, transport), 0);
  });
}

TEST(TcpTransport, AnOrderMovesJustTheLinksOfItsRanks) {
  Cluster(3).run([](Communicator& c, tcp::TcpTransport& transport) {
    transport.order({{{2, Nic::Backup}}});
    EXPECT_EQ(nics_in_use(c, transport), c.rank() == 2 ? "backup" : "primarybackup");
    transport.order({{{0, Nic::Primary}}});
    EXPECT_EQ(nics_in_use(c, transport), c.rank() == 0 ? "primary" : "primarybackup");
    EXPECT_EQ(failovers(c, transport), 0);
  });
}

TEST(TcpTransport, WithNoNicLeftTheErrorNamesThePeer) {
  for (const bool may_fail_over : {true, false}) {
    Cluster cluster(2);
    cluster.add_relays(0.3);
    cluster.plan.timeouts.operation = 2;
    cluster.plan.fails_over_between_servers = may_fail_over;
    std::barrier both(2);
    cluster.run([&](Communicator& c, tcp::TcpTransport& transport) {
      both.arrive_and_wait();
      cluster.silence(Nic::Primary);
      if (may_fail_over) cluster.silence(Nic::Backup);
      EXPECT_THAT(error_of<Failure>([&] { c.barrier(); }),
                  HasSubstr(fmt::format("has not heard from rank {} at 127.0.0.1:", 1 - c.rank())));
      EXPECT_EQ(transport.failure().value().cause(), comm::Cause::Timeout);
    });
  }
}

TEST(TcpTransport, APeerThatLeavesEndsEveryWaitForIt) {
  Cluster(6).run([](Communicator& c, tcp::TcpTransport&) {
    if (c.rank() == 4) return;
    EXPECT_THAT(error_of<Failure>([&] { c.barrier(); }), HasSubstr("rank 4 has closed"));
  });
}

TEST(TcpTransport, StrangersAreDroppedWhileTheJobGoesOn) {
  Cluster cluster(2);
  cluster.run([&](Communicator& c, tcp::TcpTransport& transport) {
    const comm::NetAddress& door = cluster.plan.members[c.rank()].primary;
    std::list<Socket> mute;
    for (int i = 0; i < 20; ++i) mute.emplace_back(door);
    for (const char filler : {'\0', '\xFF', 'x'}) {
      const Socket stranger(door);
      const std::string magic(reinterpret_cast<const char*>(&tcp::kMagic), filler == 'x' ? 0 : 8);
      EXPECT_TRUE(stranger.write(magic + std::string(1000, filler)));
      size_t heard = 0;
      for (std::string bytes; !(bytes = stranger.read()).empty();) heard += bytes.size();
      EXPECT_LE(heard, sizeof(tcp::Challenge) + sizeof(tcp::Token));
    }

    tcp::TransportPlan plan = cluster.plan;
    plan.rank = c.rank();
    plan.timeouts.connect = 1;
    for (const bool knows_secret : {false, true}) {  // A second rank of the same number.
      comm::Member impostor{{"127.0.0.1"}};
      tcp::TcpTransport rival(
          tcp::listen(impostor, knows_secret ? cluster.secret : tcp::random_token()), plan);
      EXPECT_THAT(error_of<Failure>([&] { rival.await_links(); }), HasSubstr("could not reach"));
    }
    check_random_collectives(c, 1, 100);
    EXPECT_FALSE(transport.failure());
  });
}

TEST(TcpTransport, ListensOnlyOnItsAddresses) {
  comm::Member member{{"127.0.0.3"}};
  const auto endpoint = tcp::listen(member, tcp::random_token());
  EXPECT_THAT(Socket(member.primary).read(), Not(""));
  EXPECT_EQ(Socket({"127.0.0.4", member.primary.port}).read(), "");
  EXPECT_THAT(error_of<Failure>([&] { tcp::listen(member, {}); }),
              HasSubstr("cannot listen on " + member.primary.text()));
}

TEST(TcpTransport, ListensOnTheGivenPortsAndForTheWhiteListAlone) {
  comm::Member first{{"127.0.0.5"}}, second = first, third = first;
  tcp::listen(first, {});
  const comm::Listening rules{{first.primary.port}, "the range", {{"127.0.0.5"}}};
  const auto endpoint = tcp::listen(second, {}, rules);
  EXPECT_EQ(second.primary.port, first.primary.port);
  EXPECT_THAT(error_of<Failure>([&] { tcp::listen(third, {}, rules); }),
              HasSubstr("every port of the range"));
  EXPECT_EQ(Socket(second.primary).read(), "");  // It comes from 127.0.0.1.
}

TEST(Ledger, RefusesPositionsAndLengthsThatCannotBe) {
  std::vector<std::byte> bytes(10);
  tcp::Outbox outbox;
  outbox.post(bytes, [] {});
  for (const tcp::LinkPosition position :
       {tcp::LinkPosition{0, 10}, {1, 1}, {2, 0}, {UINT64_MAX, 0}}) {
    EXPECT_THROW(outbox.confirm(position), tcp::ProtocolError);
  }
  outbox.confirm({1, 0});
  EXPECT_THROW(outbox.confirm({0, 0}), tcp::ProtocolError);

  const tcp::Inbox inbox;
  inbox.check({{}, 10});
  for (const tcp::MessageHeader header :
       {tcp::MessageHeader{{}, 0}, {{}, UINT64_MAX}, {{1, 0}, 10}, {{0, 5}, 10}}) {
    EXPECT_THROW(inbox.check(header), tcp::ProtocolError);
  }
}

}  // namespace
}  // namespace braid::test
