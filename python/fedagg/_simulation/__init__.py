"""The Python half of `fedagg.simulate`: it makes the clients, and runs their tasks."""
