#pragma once

#include <string>
#include <vector>

namespace braid::app {

/// The words after a command's name.
using Arguments = std::vector<std::string>;

/// Whether a launcher started this process as a rank other than 0. Such ranks leave it to rank 0 to
/// say what all would say before MPI has started.
bool is_later_rank();

/// Each command returns the exit status, or throws.
int tokenize_command(Arguments arguments);
int train_command(const Arguments& arguments);
int plan_command(Arguments arguments);
int sweep_command(Arguments arguments);
int status_command(Arguments arguments);
int report_command(Arguments arguments);
int eval_command(Arguments arguments);
int generate_command(Arguments arguments);
int export_command(Arguments arguments);
int average_command(Arguments arguments);
int inspect_command(Arguments arguments);
int pack_command(Arguments arguments);
int check_command(const Arguments& words);
int bench_command(const Arguments& arguments);
int bench_comm(const Arguments& arguments);

}  // namespace braid::app
