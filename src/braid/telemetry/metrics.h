#pragma once

#include "braid/checkpoint/format.h"
#include "braid/comm/tcp/tcp_transport.h"
#include "braid/executor/stopwatch.h"
#include "braid/telemetry/mixing_probe.h"

namespace braid::telemetry {

/// For each layer with experts, the tokens of its busiest and idlest expert, over the mean.
struct ExpertLoads {
  std::vector<double> most, least;
};

struct StepResult {
  double loss = 0;
  double grad_norm = 0;  ///< Before clipping.
  double learning_rate = 0;
  int64_t counted_tokens = 0;          ///< The targets of which `loss` is the mean.
  std::optional<double> balance_loss;  ///< The layers' mean, without its weight. 1 is even.
  ExpertLoads expert_loads;
  std::optional<double> z_loss;  ///< The mean squared logsumexp, without its weight.
  bool is_skipped = false;       ///< Whether the gradient's norm was too large for an update.
  double comm_wait_seconds = 0;
  int64_t sent_bytes = 0;
  comm::Crossing crossing;
  std::vector<uint64_t> sums;  ///< Of the numbers that the caller had each rank share.
  std::vector<executor::NodeTiming> spans;
  checkpoint::Arrays dumped;
};

struct Validation {
  double loss = 0;
  MixingMetrics mixing;                         ///< Measured on the first validation batch.
  std::map<std::string, double> source_losses;  ///< Empty without a blend.
};

/// One line of metrics.jsonl.
struct Metrics {
  int64_t step = 0;
  StepResult result;
  bool is_spike = false;
  double step_seconds = 0;
  double tokens_per_s = 0;
  int64_t tokens = 0;  ///< `tokens` and `flops` count from the start of the run.
  double flops = 0;
  std::map<std::string, int64_t> source_tokens;  ///< So far. Empty without a blend.
  std::optional<Validation> validation;
  std::optional<Validation> initial_validation;  ///< Of the weights that the run started from.
  int64_t sent_bytes = 0;                        ///< What the peak rank sent in this step.
  comm::Crossing crossing;                       ///< What of that went to other nodes.
  comm::tcp::Traffic traffic;                    ///< The total of all ranks, since the job started.
};

}  // namespace braid::telemetry
