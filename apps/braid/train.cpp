#include <cstdio>
#include <cstdlib>

#include "braid/comm/host.h"
#include "braid/comm/mpi/group.h"
#include "braid/train/trainer.h"
#include "commands.h"
#include "config_arguments.h"

namespace braid::app {

int train_command(const Arguments& arguments) {
  if (asks_for_help(arguments)) {
    if (is_later_rank()) return 0;
    fmt::print(
        "Usage: [mpirun -np N] braid train CONFIG [--section.key=value ...]\n\n"
        "Trains in run.dir, or resumes from its newest checkpoint. CONFIG is an INI file, and a\n"
        "flag overrides it. Relative paths start at the file, or in a flag at the working "
        "directory.\n\n{}",
        describe_keys());
    return 0;
  }

  const comm::mpi::Session session;
  comm::Communicator communicator(std::make_unique<comm::mpi::Group>(session));
  train::Trainer trainer(session, communicator);
  try {
    ConfigArguments given;
    comm::agree(communicator, [&] { given = parse_config_arguments(arguments); });
    trainer.run(given.file, given.flags);
    return 0;
  } catch (const comm::SharedError& error) {
    // The others wait for rank 0 to speak: a launcher kills all ranks once one has left.
    comm::on_first_rank(communicator, [&] {
      trainer.record_failure(error.what());
      fmt::print(stderr, "braid: {}\n", error.what());
    });
    if (error.status() == 1) std::_Exit(1);  // After a failed save, finalizing can crash.
    return error.status();
  } catch (const std::exception& error) {
    // The others may be inside a collective, so nothing can be torn down in order.
    const std::string message = fmt::format("rank {}: {}", session.rank(), error.what());
    trainer.record_failure(message);
    fmt::print(stderr, "braid: {}\n", message);
    session.abort(exit_status(error));
  }
}

}  // namespace braid::app
