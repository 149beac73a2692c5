#pragma once

#include "braid/config/config.h"
#include "braid/data/blend.h"
#include "braid/telemetry/progress.h"
#include "braid/telemetry/spike_detector.h"

namespace braid::telemetry {

/// Warns of spikes, and lists what each spiking step read in the run's spikes/. Its arguments must
/// outlive it.
class SpikeLog {
 public:
  /// Deletes the lists of the steps after `resumed_step`, which are about to run again.
  SpikeLog(const Config& config, const data::Blend& blend, const SpikeDetector& detector,
           Progress& progress, MetricsFile::FindDir dir, int64_t resumed_step);

  /// `sequences` are the step's places in the blend.
  void add(const Metrics& metrics, const SpikingStep& spiking, Range sequences);
  /// Sums up a spike of several steps, if it has ended with `step`, or the job does.
  void sum_up(int64_t step, bool is_last_step);

 private:
  std::string list_reads(int64_t step, Range sequences) const;
  std::string advice() const;

  const Config& config_;
  const data::Blend& blend_;
  const SpikeDetector& detector_;
  Progress& progress_;
  MetricsFile::FindDir dir_;
};

}  // namespace braid::telemetry
