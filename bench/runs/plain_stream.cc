// The baseline for a transfer: a bare gRPC stream with default settings.
//
//   plain_stream serve PORT BYTES
//   plain_stream time PORT BYTES REPEATS
//
// For each repeat, `time` prints the seconds that one download and one upload take together.

#include <vector>

#include <grpcpp/grpcpp.h>

#include "core/base/clock.h"
#include "core/text/text.h"
#include "proto/native/federation.grpc.pb.h"
#include "proto/native/transfer.h"

namespace fedagg {
namespace {

template <typename Message>
void Send(auto& stream, size_t bytes) {
  Message message;
  message.mutable_chunk()->mutable_data()->resize(native::kChunkBytes);
  for (size_t sent = 0; sent < bytes && stream.Write(message);) sent += native::kChunkBytes;
}

template <typename Message>
bool Receive(auto& stream, size_t bytes) {
  Message message;
  for (size_t received = 0; received < bytes; received += message.chunk().data().size()) {
    if (!stream.Read(&message)) return false;
  }
  return true;
}

class Service final : public v1::Federation::Service {
 public:
  explicit Service(size_t bytes) : bytes_(bytes) {}

  grpc::Status Join(
      grpc::ServerContext*,
      grpc::ServerReaderWriter<v1::ServerMessage, v1::ClientMessage>* stream) override {
    do {
      Send<v1::ServerMessage>(*stream, bytes_);
    } while (Receive<v1::ClientMessage>(*stream, bytes_));
    return grpc::Status::OK;
  }

 private:
  size_t bytes_;
};

int Main(const std::vector<std::string>& args) {
  const std::string address = "127.0.0.1:" + args.at(2);
  const size_t bytes = ParseNumber<size_t>(args.at(3)).value();
  if (args.at(1) == "serve") {
    Service service(bytes);
    grpc::ServerBuilder builder;
    builder.AddListeningPort(address, grpc::InsecureServerCredentials()).RegisterService(&service);
    builder.BuildAndStart()->Wait();
    return 0;
  }
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  const auto stub = v1::Federation::NewStub(
      grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments));
  grpc::ClientContext context;
  const auto stream = stub->Join(&context);
  for (int left = ParseNumber<int>(args.at(4)).value(); left > 0; --left) {
    const TimePoint start = Clock::now();
    if (!Receive<v1::ServerMessage>(*stream, bytes)) return 1;
    Send<v1::ClientMessage>(*stream, bytes);
    fmt::print("{}\n", Seconds(Clock::now() - start));
  }
  return 0;
}

}  // namespace
}  // namespace fedagg

int main(int argc, char** argv) { return fedagg::Main({argv, argv + argc}); }
