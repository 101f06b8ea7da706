#include "server/transport/tcp/borrowed_socket.h"

#include <fcntl.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "core/io/file.h"

namespace fedagg {

BorrowedSocket::BorrowedSocket(int descriptor) : descriptor_(descriptor) {
  struct stat status{};
  fstat(descriptor, &status);
  device_ = status.st_dev;
  inode_ = status.st_ino;
}

bool BorrowedSocket::IsAt(int descriptor) const {
  struct stat status{};
  return fstat(descriptor, &status) == 0 && status.st_dev == device_ && status.st_ino == inode_;
}

// A closed socket never reopens. So if the descriptor still refers to this socket after the
// counters were read, they are this socket's counters.
std::optional<Traffic> BorrowedSocket::ReadTraffic() const {
  tcp_info info{};
  socklen_t size = sizeof info;
  int unread = 0;
  getsockopt(descriptor_, IPPROTO_TCP, TCP_INFO, &info, &size);
  ioctl(descriptor_, FIONREAD, &unread);
  if (!IsAt(descriptor_)) return std::nullopt;
  return Traffic{info.tcpi_bytes_received, info.tcpi_bytes_acked, unread > 0};
}

// This works on a duplicate of the descriptor, which the owner cannot close after the check.
void BorrowedSocket::Shutdown(Mode mode) const {
  const Descriptor copy(fcntl(descriptor_, F_DUPFD_CLOEXEC, 0));
  if (!IsAt(copy.number())) return;
  if (mode == Mode::kReset) {
    const linger at_once{.l_onoff = 1, .l_linger = 0};
    setsockopt(copy.number(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
  }
  shutdown(copy.number(), SHUT_RDWR);
}

}  // namespace fedagg
