// The floor for a round: the same bytes over plain TCP on loopback, and no other work.
//
//   plain_tcp CLIENTS BYTES ROUNDS [CERTIFICATE KEY]
//
// In each round the server sends BYTES to each client, and each client then sends them back. The
// clients run in a child process. With a certificate, the connections use TLS. For each round, the
// program prints the seconds of wall time and of the server's CPU time.

#include <openssl/ssl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <barrier>
#include <ctime>
#include <memory>
#include <thread>
#include <vector>

#include "core/base/buffer.h"
#include "core/base/clock.h"
#include "core/base/releaser.h"
#include "core/text/text.h"

namespace fedagg {
namespace {

using Stream = std::unique_ptr<BIO, Releaser<BIO_free_all>>;
using TlsContext = std::unique_ptr<SSL_CTX, Releaser<SSL_CTX_free>>;

struct Workload {
  size_t clients;
  size_t bytes;
  size_t rounds;
  TlsContext tls;  // Null without TLS.
};

Stream WithTls(BIO* socket, const Workload& workload, bool is_client) {
  if (workload.tls == nullptr) return Stream(socket);
  Stream stream(BIO_push(BIO_new_ssl(workload.tls.get(), is_client ? 1 : 0), socket));
  SSL* session = nullptr;
  BIO_get_ssl(stream.get(), &session);
  // Without reading ahead, OpenSSL would make two system calls for each record of 16 KiB.
  SSL_set_read_ahead(session, 1);
  SSL_set_default_read_buffer_len(session, size_t{256} << 10);
  return stream;
}

Buffer NewModel(size_t bytes) {
  Buffer model = *Buffer::Allocate(bytes);
  std::ranges::fill(model.bytes(), std::byte{1});
  return model;
}

void Send(const Stream& stream, std::span<const std::byte> bytes) {
  for (size_t sent = 0; !bytes.empty(); bytes = bytes.subspan(sent)) {
    FEDAGG_CHECK(BIO_write_ex(stream.get(), bytes.data(), bytes.size(), &sent) == 1);
  }
}

void Receive(const Stream& stream, std::span<std::byte> bytes) {
  for (size_t received = 0; !bytes.empty(); bytes = bytes.subspan(received)) {
    FEDAGG_CHECK(BIO_read_ex(stream.get(), bytes.data(), bytes.size(), &received) == 1);
  }
}

void RunClients(const Workload& workload, const std::string& address) {
  std::vector<std::jthread> threads(workload.clients);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      const Stream stream = WithTls(BIO_new_connect(address.c_str()), workload, true);
      Buffer model = NewModel(workload.bytes);
      for (size_t round = 0; round < workload.rounds; ++round) {
        Receive(stream, model.bytes());
        Send(stream, model.bytes());
      }
    });
  }
}

void RunServer(const Workload& workload, const Stream& listener) {
  const Buffer global = NewModel(workload.bytes);
  std::barrier next_round(static_cast<ptrdiff_t>(workload.clients) + 1);
  std::vector<std::jthread> threads(workload.clients);
  for (std::jthread& thread : threads) {
    FEDAGG_CHECK(BIO_do_accept(listener.get()) == 1);
    thread = std::jthread([&, stream = WithTls(BIO_pop(listener.get()), workload, false)] {
      Buffer update = NewModel(workload.bytes);
      for (size_t round = 0; round < workload.rounds; ++round) {
        Send(stream, global.bytes());
        Receive(stream, update.bytes());
        next_round.arrive_and_wait();
      }
    });
  }
  for (size_t round = 0; round < workload.rounds; ++round) {
    const TimePoint start = Clock::now();
    const std::clock_t cpu_start = std::clock();
    next_round.arrive_and_wait();
    fmt::print("{} {}\n", Seconds(Clock::now() - start),
               static_cast<double>(std::clock() - cpu_start) / CLOCKS_PER_SEC);
  }
}

int Main(const std::vector<std::string>& args) {
  const auto number = [&](size_t i) { return ParseNumber<size_t>(args.at(i)).value(); };
  Workload workload{number(1), number(2), number(3)};
  if (args.size() > 4) {
    workload.tls.reset(SSL_CTX_new(TLS_method()));
    SSL_CTX* const tls = workload.tls.get();
    FEDAGG_CHECK(SSL_CTX_use_certificate_chain_file(tls, args.at(4).c_str()) == 1);
    FEDAGG_CHECK(SSL_CTX_use_PrivateKey_file(tls, args.at(5).c_str(), SSL_FILETYPE_PEM) == 1);
  }
  const Stream listener(BIO_new_accept("127.0.0.1:0"));
  FEDAGG_CHECK(BIO_do_accept(listener.get()) == 1);  // The first call only binds and listens.
  const std::string address = std::string("127.0.0.1:") + BIO_get_accept_port(listener.get());
  const pid_t clients = fork();
  FEDAGG_CHECK(clients >= 0);
  if (clients == 0) {
    RunClients(workload, address);
    return 0;
  }
  RunServer(workload, listener);
  int status = 1;
  waitpid(clients, &status, 0);
  return status == 0 ? 0 : 1;
}

}  // namespace
}  // namespace fedagg

int main(int argc, char** argv) { return fedagg::Main({argv, argv + argc}); }
