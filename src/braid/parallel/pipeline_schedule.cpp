#include "braid/parallel/pipeline_schedule.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

namespace braid::parallel {
namespace {

constexpr std::array kPasses{Segment::Forward, Segment::Backward, Segment::WeightGradient};

/// In the model of a step, a forward pass takes 1, and so does each half of a backward pass. Slack
/// is for slow links. If a transfer outlasts a forward pass, a middle stage posts its next receive
/// before its send, so the two do not both come between its backward passes.
double transfer_time(const Options& options) { return options.slack > 0 ? 1.5 : 0.75; }

/// Hands out the lowest free place of a ring, to one chunk's micro-batch at a time.
class PlaceKeeper {
 public:
  void take(const Action& action) {
    if (free_.empty()) free_.insert(count_++);
    held_[{action.micro_batch, action.chunk}] = free_.extract(free_.begin()).value();
  }
  int64_t place_of(const Action& action) const {
    const auto found = held_.find({action.micro_batch, action.chunk});
    return found == held_.end() ? 0 : found->second;
  }
  void release(const Action& action) {
    const auto entry = held_.extract({action.micro_batch, action.chunk});
    if (!entry.empty()) free_.insert(entry.mapped());
  }
  int64_t count() const { return count_; }

 private:
  std::map<std::pair<int64_t, int>, int64_t> held_;
  std::set<int64_t> free_;
  int64_t count_ = 0;
};

}  // namespace

// An interleaved group must be large enough for the first stage to get the last one's results in
// time: it may lead that stage by two groups.
PipelineSchedule::PipelineSchedule(const Options& options, int64_t micro_batches)
    : options_(options),
      stages_(static_cast<int>(options.pipeline)),
      chunks_(options.stage_chunks()),
      micro_batches_(micro_batches),
      lead_per_stage_((chunks_ > 1 ? 2 : 1) + options.slack),
      groups_(std::max<int64_t>(1, micro_batches / ceil_div(lead_per_stage_ * stages_, 2))),
      ends_(kPasses.size() * stages_ * chunks_ * micro_batches) {
  find_ends();
}

/// The forward passes that a stage runs before the one that precedes its first backward pass.
int64_t PipelineSchedule::lead(int stage) const {
  return lead_per_stage_ * (stages_ - 1 - stage) +
         (chunks_ - 1) * ceil_div(micro_batches_, groups_);
}

int64_t PipelineSchedule::turns(int stage) const {
  const int64_t delay = lead(defers_weight_gradients(options_, stage) ? 0 : stage);
  return std::ssize(kPasses) * (chunks_ * micro_batches_ + delay);
}

std::optional<Action> PipelineSchedule::pass_in(int stage, int64_t turn) const {
  const Segment segment = kPasses[turn % kPasses.size()];
  if (segment == Segment::WeightGradient && !defers_weight_gradients(options_, stage)) return {};
  int64_t nth = turn / std::ssize(kPasses);
  if (segment != Segment::Forward) nth -= lead(segment == Segment::Backward ? stage : 0);
  if (!Range{0, chunks_ * micro_batches_}.contains(nth)) return {};
  // The larger groups come first.
  const int64_t small = micro_batches_ / groups_, larger = micro_batches_ % groups_;
  const int64_t index = std::max(nth / chunks_ / (small + 1), (nth / chunks_ - larger) / small);
  const Range group = split(micro_batches_, groups_, index);
  nth -= chunks_ * group.begin;
  const auto chunk = static_cast<int>(nth / group.size());
  return Action{segment, group.begin + nth % group.size(),
                segment == Segment::Forward ? chunk : chunks_ - 1 - chunk};
}

std::optional<int> PipelineSchedule::source_of(int stage, const Action& pass) const {
  const int source = piece_of(stage, pass) + (pass.segment == Segment::Forward ? -1 : 1);
  if (pass.segment == Segment::WeightGradient || source < 0 || source == stages_ * chunks_)
    return {};
  return source;
}

size_t PipelineSchedule::index_of(int piece, const Action& pass) const {
  const size_t kind = std::ranges::find(kPasses, pass.segment) - kPasses.begin();
  return (piece * micro_batches_ + pass.micro_batch) * kPasses.size() + kind;
}

void PipelineSchedule::find_ends() {
  std::vector<int64_t> next(stages_);
  std::vector<double> clocks(stages_);
  std::vector<int> woken(stages_);
  std::iota(woken.begin(), woken.end(), 0);
  while (!woken.empty()) {
    const int stage = woken.back();
    woken.pop_back();
    const double before = clocks[stage];
    for (; next[stage] < turns(stage); ++next[stage]) {
      const std::optional<Action> pass = pass_in(stage, next[stage]);
      if (!pass) continue;
      if (const std::optional<int> source = source_of(stage, *pass)) {
        const double sent = ends_[index_of(*source, *pass)];
        if (sent == 0) break;
        clocks[stage] = std::max(clocks[stage], sent + transfer_time(options_));
      }
      const bool is_whole = !defers_weight_gradients(options_, stage);
      clocks[stage] += pass->segment == Segment::Backward && is_whole ? 2 : 1;
      ends_[index_of(piece_of(stage, *pass), *pass)] = clocks[stage];
    }
    if (clocks[stage] > before)
      woken.insert(woken.end(), {(stage + 1) % stages_, (stage + stages_ - 1) % stages_});
  }
  for (int stage = 0; stage < stages_; ++stage) {
    if (next[stage] < turns(stage)) throw Error("the pipeline's stage {} would deadlock", stage);
  }
}

Actions PipelineSchedule::in_order(int stage) const {
  // By time; then passes, which have no sender, before transfers.
  std::vector<std::pair<std::pair<double, int>, Action>> timed;
  for (int64_t turn = 0; turn < turns(stage); ++turn) {
    const std::optional<Action> pass = pass_in(stage, turn);
    if (!pass) continue;
    const auto add = [&](Segment segment, int piece, int sender) {
      timed.push_back(
          {{ends_[index_of(piece, *pass)], sender}, {segment, pass->micro_batch, pass->chunk}});
    };
    const int piece = piece_of(stage, *pass);
    const bool is_forward = pass->segment == Segment::Forward;
    add(pass->segment, piece, -1);
    if (const std::optional<int> source = source_of(stage, *pass))
      add(is_forward ? Segment::Receive : Segment::ReceiveGradient, *source, *source);
    if (is_forward && piece + 1 < stages_ * chunks_) add(Segment::Send, piece, piece);
    if (pass->segment == Segment::Backward && piece > 0) add(Segment::SendGradient, piece, piece);
  }
  std::sort(timed.begin(), timed.end(),
            [](const auto& a, const auto& b) { return a.first < b.first; });
  Actions actions;
  actions.reserve(timed.size());
  for (const auto& entry : timed) actions.push_back(entry.second);
  return actions;
}

StageSchedule PipelineSchedule::of_stage(int stage) const {
  constexpr int64_t kOutboxes = 2;  // One is being sent while a backward pass fills the other.
  const Segment last =
      defers_weight_gradients(options_, stage) ? Segment::WeightGradient : Segment::Backward;
  Actions actions = in_order(stage);
  PlaceKeeper slots, inboxes;
  int64_t sent = 0;
  for (Action& action : actions) {
    if (action.segment == Segment::Receive) inboxes.take(action);
    if (action.segment == Segment::Forward) slots.take(action);
    action.places = {slots.place_of(action), inboxes.place_of(action), sent % kOutboxes};
    if (action.segment == Segment::SendGradient) ++sent;
    if (action.segment != last) continue;
    slots.release(action);
    inboxes.release(action);
  }
  return {std::move(actions), {slots.count(), inboxes.count(), std::min(sent, kOutboxes)}};
}

Actions forward_only(Actions actions, int64_t micro_batches) {
  std::erase_if(actions, [&](const Action& action) {
    return action.segment > Segment::Send || action.micro_batch >= micro_batches;
  });
  return actions;
}

}  // namespace braid::parallel
