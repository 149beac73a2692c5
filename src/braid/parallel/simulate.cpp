#include <deque>

#include "braid/parallel/pipeline_schedule.h"

namespace braid::parallel {
namespace {

/// An action, or the two actions that are the ends of one transfer.
struct SimulatedJob {
  double seconds = 0;
  double start = 0;
  int awaited = 0;  // Counts earlier jobs, and a transfer's other end until that is found.
  std::vector<SimulatedJob*> followers;
};

size_t stream_of(Segment segment) {
  if (!graph::is_transfer(segment)) return graph::kComputeStream;
  return segment == Segment::Receive || segment == Segment::Send ? 1 : 2;
}

/// All stages' jobs, each joined to the jobs that it waits for. Messages on a link match in order.
class Simulation {
 public:
  explicit Simulation(int stages) : stages_(stages) {}

  void add(int stage, const Actions& schedule, const std::vector<double>& seconds) {
    graph::DependencyStreams<SimulatedJob*> streams;
    graph::StreamOrder order(streams);
    for (size_t i = 0; i < schedule.size(); ++i) {
      SimulatedJob& job = job_of(stage, schedule[i]);
      job.seconds = std::max(job.seconds, seconds[i]);
      const size_t stream = stream_of(schedule[i].segment);
      order.begin_task(schedule[i].segment, schedule[i].places);
      order.launch(stream, {}, [&] {
        for (SimulatedJob* earlier : streams.push(stream, &job)) {
          earlier->followers.push_back(&job);
          ++job.awaited;
        }
      });
      order.end_task();
    }
  }

  std::optional<double> run() {
    std::vector<SimulatedJob*> ready;
    for (SimulatedJob& job : all_) {
      if (job.awaited == 0) ready.push_back(&job);
    }
    double end = 0;
    for (size_t i = 0; i < ready.size(); ++i) {
      const double finish = ready[i]->start + ready[i]->seconds;
      end = std::max(end, finish);
      for (SimulatedJob* follower : ready[i]->followers) {
        follower->start = std::max(follower->start, finish);
        if (--follower->awaited == 0) ready.push_back(follower);
      }
    }
    return ready.size() == all_.size() ? std::optional(end) : std::nullopt;
  }

 private:
  /// The transfers one way between two stages, and how many of them each end has come to.
  struct Link {
    std::vector<SimulatedJob*> jobs;
    std::vector<std::pair<int64_t, int>> contents;  ///< The micro-batch, and the earlier piece.
    size_t sent = 0, received = 0;
  };

  SimulatedJob& job_of(int stage, const Action& action) {
    const Segment segment = action.segment;
    if (!graph::is_transfer(segment)) return all_.emplace_back();
    const bool is_earlier = segment == Segment::Send || segment == Segment::ReceiveGradient;
    const int earlier = action.chunk * stages_ + stage - (is_earlier ? 0 : 1);
    Link& link = links_[{earlier % stages_, stream_of(segment)}];
    const bool sends = segment == Segment::Send || segment == Segment::SendGradient;
    const size_t index = sends ? link.sent++ : link.received++;
    const std::pair content(action.micro_batch, earlier);
    if (index == link.jobs.size()) {
      link.jobs.push_back(&all_.emplace_back(SimulatedJob{.awaited = 1}));
      link.contents.push_back(content);
    } else if (link.contents[index] == content) {
      --link.jobs[index]->awaited;
    }
    return *link.jobs[index];
  }

  int stages_;
  std::deque<SimulatedJob> all_;
  std::map<std::pair<int, size_t>, Link> links_;  // By the earlier piece's stage, and the stream.
};

}  // namespace

std::optional<double> simulate(const std::vector<Actions>& schedules,
                               const std::vector<std::vector<double>>& seconds) {
  Simulation simulation(static_cast<int>(schedules.size()));
  for (int stage = 0; stage < std::ssize(schedules); ++stage) {
    simulation.add(stage, schedules[stage], seconds[stage]);
  }
  return simulation.run();
}

}  // namespace braid::parallel
