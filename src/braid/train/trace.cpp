#include "braid/train/trace.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "braid/base/file.h"
#include "braid/base/units.h"
#include "braid/comm/host.h"

namespace braid::train {
namespace {

using Json = nlohmann::ordered_json;

/// Viewers expect a thread's number to be unique in the file, and treat 0 as special.
int process_of(int rank) { return rank + 1; }
int thread_of(int rank, bool communicates) { return 2 * rank + (communicates ? 2 : 1); }

std::string entry(const Json& event) { return ",\n" + event.dump(); }

std::string track_names(int ranks) {
  std::string text;
  const auto name = [&](const char* what, int rank, bool communicates, const std::string& label) {
    text += entry({{"name", what},
                   {"ph", "M"},
                   {"pid", process_of(rank)},
                   {"tid", thread_of(rank, communicates)},
                   {"args", {{"name", label}}}});
  };
  for (int rank = 0; rank < ranks; ++rank) {
    name("process_name", rank, false, fmt::format("rank {}", rank));
    name("thread_name", rank, false, "compute");
    name("thread_name", rank, true, "communication");
  }
  return text;
}

}  // namespace

Trace::Trace(std::filesystem::path file, int64_t resumed_step, comm::Communicator& communicator)
    : file_(std::move(file)), communicator_(communicator), processes_(communicator.size()) {
  double end_us = 0;
  comm::on_first_rank(communicator, [&] {
    if (resumed_step == 0 || !std::filesystem::exists(file_)) return;
    try {
      const Json earlier = Json::parse(read_file(file_));
      for (const Json& event : earlier.at("traceEvents")) {
        if (event.at("ph") != "X" || event.at("args").at("step") > resumed_step) continue;
        events_ += entry(event);
        end_us = std::max(end_us, event.at("ts").get<double>() + event.at("dur").get<double>());
        processes_ = std::max(processes_, event.at("pid").get<int>());
      }
    } catch (const Json::exception&) {
      throw InputError("{} is not a trace that Braid wrote; move it away", file_.string());
    }
  });
  // The ranks leave a collective at nearly one moment, which lines up their clocks.
  const uint64_t start_us =
      comm::all_reduce(communicator, {static_cast<uint64_t>(std::ceil(end_us))})[0];
  origin_ = now_seconds() - 1e-6 * static_cast<double>(start_us);
}

void Trace::add(int64_t step, const std::vector<executor::Span>& spans) {
  // In eighths of a microsecond, which add exactly: one span never seems to overlap the next.
  const auto microseconds = [&](double moment) { return std::floor(8e6 * (moment - origin_)) / 8; };
  const int rank = communicator_.rank();
  std::string own;
  for (const executor::Span& span : spans) {
    const graph::Node& node = *span.node;
    own += entry({{"name", node.op->name()},
                  {"cat", graph::name_of(node.segment)},
                  {"ph", "X"},
                  {"ts", microseconds(span.begin)},
                  {"dur", microseconds(span.end) - microseconds(span.begin)},
                  {"pid", process_of(rank)},
                  {"tid", thread_of(rank, node.op->communicates())},
                  {"args", {{"step", step}, {"sublayer", node.sublayer}}}});
  }
  for (const std::string& text : comm::all_gather(communicator_, own)) {
    if (rank == 0) events_ += text;
  }
  changed_ = true;
}

void Trace::flush() {
  if (!std::exchange(changed_, false) || communicator_.rank() != 0) return;
  replace_file(file_, fmt::format("{{\"traceEvents\": [{}{}\n]}}\n",
                                  track_names(processes_).substr(1), events_));
}

}  // namespace braid::train
