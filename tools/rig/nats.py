"""A NATS server on loopback."""

from pathlib import Path

from rig.site import Process, free_port, listening, wait_for


class Nats(Process):
    """It speaks only MQTT 3.1.1, refuses dots in topics, and takes a shared subscription for an ordinary one."""

    version_5 = False

    def __init__(self, site):
        self.port = free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        config = Path(site.folder, "nats.conf")
        config.write_text(
            f'server_name: rig\nlisten: "127.0.0.1:-1"\njetstream {{ store_dir: "{site.folder}/nats" }}\n'
            f'mqtt {{ listen: "127.0.0.1:{self.port}" }}\n'
        )
        super().__init__(["nats-server", "-c", config], config.with_suffix(".log"))
        site.processes.append(self)
        wait_for(lambda: listening(self.port))
