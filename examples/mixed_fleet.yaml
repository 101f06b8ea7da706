listen: 127.0.0.1:8080
rounds: 3
min_clients: 4

require: ram_bytes >= 2GiB  # The sensor joins, and is never chosen.

fit_config:
  batch_size: 64
class:
  board: cpu_arch == "aarch64"
class_config:
  board:
    batch_size: 8
