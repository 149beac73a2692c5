#pragma once

#include "braid/tools/plan/dry_run.h"
#include "braid/tools/plan/layout_search.h"
#include "config_arguments.h"

namespace braid::app {

/// All that `braid plan` has found.
struct PlanOutput {
  const compiler::ParallelPlan& plan;
  const compiler::StepProgram& peak_rank;
  plan::DryRun run;
  plan::Machine machine;
  plan::Forecast forecast;
  std::vector<plan::Proposal> layouts;
  const ConfigArguments& given;
};

void print_plan_json(const PlanOutput& output);
void print_plan_table(const PlanOutput& output);

/// Prints each distinct fused kernel once, with the tensors of its first use.
void print_kernels(const executor::Program& program);

}  // namespace braid::app
