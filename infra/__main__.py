"""``python -m infra NAME ...`` makes sure that these programs are there, installing what is missing."""

import os
import sys

from infra import broker, daemon, java, keycloak, notaries, postgres, spark, tools

INSTALLERS = {
    "postgres": postgres.install,
    "kafka": broker.install,
    "java": java.require_java,
    "s3a": spark.install_s3a,
    "go": lambda: tools.require("go", ["go-nocgo"], "golang-go", tools.find("go")),
    "chromium": lambda: tools.require("chromium", [], "chromium", tools.find("chromium")),
    "weed": lambda: tools.require("weed", ["seaweedfs"], "seaweedfs", tools.find("weed")),
    "opa": lambda: tools.require("opa", ["opa"], "opa", tools.find("opa")),
    "cerbos": tools.install_cerbos,
    "bwrap": lambda: tools.require("bwrap", [], "bubblewrap", tools.find("bwrap")),
    "strace": lambda: tools.require("strace", [], "strace", tools.find("strace")),
    "services": daemon.install_debian,
    "vault": lambda: tools.require("vault", ["vault"], "vault", tools.find("vault")),
    "promtool": daemon.install_promtool,
    "keycloak": keycloak.install,
    "timestamp-server": notaries.install_sigstore,
    "litewitness": notaries.install_witness,
    "claude": lambda: tools.npm_install("claude", "@anthropic-ai/claude-code@2.1.358"),
    "octokit": lambda: tools.npm_install("octokit", "@octokit/rest@22.0.1"),
    "gh": lambda: tools.require("gh", ["gh"], "gh", tools.find("gh")),
    "compose": lambda: tools.require(
        "docker-compose", ["docker-compose"], "docker-compose", tools.find("docker-compose")
    ),
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(INSTALLERS):
        sys.exit(f"Cannot install {', '.join(unknown)}. The names are {', '.join(INSTALLERS)}.")
    os.umask(0o022)
    for name in sys.argv[1:]:
        print(f"Using {name} from {INSTALLERS[name]()}.")
