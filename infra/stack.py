"""``make stack``: the demo on a throwaway Postgres and Kafka, with a server, and a mirror that witnesses it."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx2

from infra.broker import Broker
from infra.postgres import Cluster

COMMAND = [sys.executable, "-m", "counterfoil"]
WITNESS = "witness.example.org/synthetic"
READY_SECONDS = 60


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    outside = {name: value for name, value in os.environ.items() if not name.startswith("COUNTERFOIL_")}
    with ExitStack() as stack:
        print("Starting Postgres and Kafka, and writing a synthetic week.", flush=True)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="counterfoil-stack-")))
        kafka = {"COUNTERFOIL_KAFKA": stack.enter_context(Broker()).address}
        database = stack.enter_context(Cluster()).new_database()
        ours = {**kafka, "COUNTERFOIL_HOME": str(folder / "log"), "COUNTERFOIL_DATABASE_URL": database}
        theirs = {**kafka, "COUNTERFOIL_HOME": str(folder / "mirror")}
        demo = json.loads(subprocess.check_output([*COMMAND, "demo", "--no-serve", "--json"], env=outside | ours))
        subprocess.run([*COMMAND, "relay", "--once"], env=outside | ours, check=True)
        key = demo["verifier_key"]
        mirror = stack.enter_context(_running(["mirror", "--key", key, "--witness-name", WITNESS], outside | theirs))
        server = stack.enter_context(_running(["serve", "--witness", mirror["witness"]], outside | ours))
        _wait_for_cosignature(server["url"])
        print(
            f"""
The server is at {server["url"]}, and its mirror and witness at {mirror["url"]}. In another terminal:

  export PATH={Path(sys.executable).parent}:"$PATH"
  export COUNTERFOIL_URL={server["url"]} COUNTERFOIL_API_KEY={demo["admin_key"]}
  counterfoil status
  counterfoil verify --deep --key {key} --witness {mirror["witness"].partition("@")[0]}
  counterfoil history --decision DENY --newest-first --limit 5 --url {mirror["url"]}

The log itself is reached with:

  {" ".join(f"{name}={value}" for name, value in ours.items())}

Ctrl-C stops everything and deletes it.""",
            flush=True,
        )
        signal.pause()


@contextmanager
def _running(arguments: list[str], environment: dict[str, str]) -> Iterator[dict[str, str]]:
    command = [*COMMAND, *arguments, "--port", "0", "--json"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            printed = ""
            for line in process.stdout or ():
                printed += line
                if line == "}\n":
                    break
            else:
                sys.exit(f"`counterfoil {arguments[0]}` did not start.")
            yield json.loads(printed)
        finally:
            process.terminate()


def _wait_for_cosignature(url: str) -> None:
    deadline = time.monotonic() + READY_SECONDS
    while not httpx2.get(f"{url}/log/witnessed", trust_env=False).text:
        if time.monotonic() > deadline:
            sys.exit("The mirror has not cosigned.")
        time.sleep(0.2)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
