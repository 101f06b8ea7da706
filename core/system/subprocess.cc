#include "core/system/subprocess.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <memory>
#include <optional>
#include <utility>

#include "core/concurrency/blocking_queue.h"
#include "core/concurrency/sleep.h"
#include "core/io/file.h"
#include "core/text/units.h"

namespace fedagg {
namespace {

struct Pipe {
  static Result<Pipe> Open() {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) return Fail("cannot make a pipe: {}", ErrnoText());
    return Pipe{Descriptor(ends[0]), Descriptor(ends[1])};
  }

  Descriptor read_end;
  Descriptor write_end;
};

// The pipes through which programs' output comes to its handlers. It keeps their write ends open
// and never waits for an end of file, which a program's own children could delay for ever.
class OutputPipes {
 public:
  // Returns the descriptor that the program must write to.
  Result<int> Add(OutputHandler handler) {
    outputs_.push_back({FEDAGG_TRY(Pipe::Open()), std::move(handler)});
    return outputs_.back().pipe.write_end.number();
  }

  // Blocks until a pipe or `wakeup` has something to read, or a signal is handled.
  void Wait(const Descriptor& wakeup) const {
    std::vector<pollfd> watched = {{wakeup.number(), POLLIN}};
    watched.reserve(1 + outputs_.size());
    for (const Output& output : outputs_)
      watched.push_back({output.pipe.read_end.number(), POLLIN});
    poll(watched.data(), watched.size(), -1);
  }

  // Gives the handlers everything that is in the pipes now, without waiting for more.
  Status Drain() const {
    for (const auto& [pipe, handler] : outputs_) {
      int waiting = 0;
      if (ioctl(pipe.read_end.number(), FIONREAD, &waiting) != 0 || waiting == 0) continue;
      std::string text(waiting, '\0');
      const ssize_t count = read(pipe.read_end.number(), text.data(), text.size());
      if (count > 0) FEDAGG_TRY(handler(std::string_view(text).substr(0, count)));
    }
    return {};
  }

 private:
  struct Output {
    Pipe pipe;
    OutputHandler handler;
  };

  std::vector<Output> outputs_;
};

using Children = std::vector<std::unique_ptr<ChildProcess>>;

// This process closes its ends of the pipes between the programs. Otherwise a program would never
// see that its neighbour has ended.
Result<Children> StartChain(const std::vector<Subprocess>& chain, OutputPipes& pipes,
                            const std::function<void(SubprocessExit)>& on_exit) {
  Children children;
  std::optional<Descriptor> from_previous;
  for (size_t index = 0; index < chain.size(); ++index) {
    ChildProcess::Launch launch = chain[index].launch;
    if (from_previous) launch.input = from_previous->number();
    std::optional<Pipe> to_next;
    if (index + 1 < chain.size()) {
      launch.output = to_next.emplace(FEDAGG_TRY(Pipe::Open())).write_end.number();
    } else if (chain[index].on_output) {
      launch.output = FEDAGG_TRY(pipes.Add(chain[index].on_output));
    }
    if (chain[index].on_errors) launch.errors = FEDAGG_TRY(pipes.Add(chain[index].on_errors));
    const auto on_end = [on_exit, index](Status status) { on_exit({index, std::move(status)}); };
    children.push_back(FEDAGG_TRY(ChildProcess::Start(std::move(launch), on_end)));
    if (to_next) from_previous.emplace(std::move(to_next->read_end));
  }
  return children;
}

}  // namespace

OutputHandler CaptureAll(std::string& text, size_t limit) {
  return [&text, limit](std::string_view piece) -> Status {
    text += piece;
    if (text.size() > limit) return Fail("its output is over the limit of {}", FormatSize(limit));
    return {};
  };
}

OutputHandler CaptureEnd(std::string& text, size_t bytes) {
  return [&text, bytes](std::string_view piece) -> Status {
    text += piece;
    if (text.size() > 2 * bytes) text.erase(0, text.size() - bytes);
    return {};
  };
}

Result<std::vector<SubprocessExit>> RunSubprocesses(const std::vector<Subprocess>& chain,
                                                    const std::stop_token& stop) {
  const Descriptor wakeup(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (wakeup.number() < 0) return Fail("cannot wait for a program: {}", ErrnoText());
  const std::stop_callback on_stop(stop, [&] { eventfd_write(wakeup.number(), 1); });
  BlockingQueue<SubprocessExit> new_exits;
  const auto on_exit = [&](SubprocessExit ended) {
    new_exits.Post(std::move(ended));
    eventfd_write(wakeup.number(), 1);
  };
  OutputPipes pipes;
  Children children = FEDAGG_TRY(StartChain(chain, pipes, on_exit));

  std::vector<SubprocessExit> exits;
  while (exits.size() < chain.size()) {
    pipes.Wait(wakeup);
    eventfd_t ignored = 0;
    eventfd_read(wakeup.number(), &ignored);
    if (stop.stop_requested()) return Interrupted();
    FEDAGG_TRY(pipes.Drain());
    while (auto ended = new_exits.Take(TimePoint())) exits.push_back(*std::move(ended));
  }
  children.clear();  // This kills whatever the programs left running.
  FEDAGG_TRY(pipes.Drain());
  return exits;
}

}  // namespace fedagg
