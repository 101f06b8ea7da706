"""A server that runs a Flower app, with FleetNodes for its sites."""

from contextlib import closing

from fleet_node import FleetNode, plan, write_app


class Fleet:
    host = "127.0.0.1"

    def __init__(self, federation, folder):
        self.federation, self.app = federation, write_app(folder / "app")

    def serve(self, *flags, **options):
        self.flags = [f"--flower-app={self.app}", *flags]
        self.server = self.federation.serve(f"--supernodes={self.host}:0", *self.flags, **options)
        self.address = self.server.wait_for_log(r"SuperNodes join at (\S+),")[1]
        return self.server

    def restart(self, *flags):
        self.server.kill()
        flags = [*self.flags, f"--supernodes={self.address}", *flags]
        self.server = self.federation.serve(*flags, out=self.server.path)
        return self.server

    def node(self, **options):
        return self.federation.enter_context(closing(FleetNode(self.address, **options)))

    def start(self, *flags, count=1, text=None, model=()):
        """Returns nodes that have brought a run to its first round."""
        self.serve(f"--min-clients={count}", *flags)
        nodes = [self.node().introduce(f"n{i:x}") for i in range(count)]
        for node in nodes[:3]:
            node.give_plan(text or plan())
        nodes[0].give_parameters(*model)
        return nodes
