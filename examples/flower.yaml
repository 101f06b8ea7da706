# Each comment shows what the setting replaces in a server.py that calls flwr.server.start_server.
listen: 127.0.0.1:8080  # server_address
rounds: 3               # ServerConfig(num_rounds=3)
rule: fedavg            # strategy=FedAvg(...), with:
min_clients: 2          #   min_available_clients=2
clients_per_round: 2    #   min_fit_clients; and fraction_fit, as a count
fit_config:             #   on_fit_config_fn; server_round is always sent
  batch_size: 32
# evaluate_metrics_aggregation_fn has no setting: metrics are averaged by num_examples.
# Saving the model needs no setting either: it is in the run folder after each round.
