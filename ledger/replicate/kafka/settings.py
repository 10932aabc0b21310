"""Which cluster and topic, and how to get in."""

import re
import ssl
from dataclasses import dataclass, field
from typing import Any

from counterfoil.ledger.errors import InvalidInput

PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")

_BROKER = re.compile(r"([\w.-]+|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?", re.ASCII)
_TOPIC = re.compile(r"(?!\.\.?$)[A-Za-z0-9._-]{1,249}")


@dataclass(frozen=True)
class KafkaSettings:
    brokers: str
    topic: str | None = None
    security: str | None = None
    mechanism: str | None = None
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None

    def __post_init__(self) -> None:
        # It is not quoted back, since a URL pasted here may hold a password.
        if not all(map(_BROKER.fullmatch, self._addresses)):
            raise InvalidInput("COUNTERFOIL_KAFKA is HOST:PORT, or several with commas between, and is not a URL.")
        if self.topic is not None and not _TOPIC.fullmatch(self.topic):
            raise InvalidInput("A Kafka topic's name is up to 249 letters, digits and . _ -")
        given = [self.username, self.password]
        if not all(given) if "SASL" in self.protocol else any([*given, self.mechanism]):
            raise InvalidInput(
                "SASL needs both COUNTERFOIL_KAFKA_USERNAME and COUNTERFOIL_KAFKA_PASSWORD, and "
                "COUNTERFOIL_KAFKA_SECURITY, if it is set, must be SASL_SSL or SASL_PLAINTEXT."
            )
        if "SSL" in self.protocol:
            self._tls()
        elif self.ca_file or self.cert_file or self.key_file:
            raise InvalidInput(f"Certificates are given, but {self.protocol} does not use TLS. Use SSL or SASL_SSL.")

    @property
    def protocol(self) -> str:
        """A password goes without TLS only if that is asked for by name."""
        implied = "SASL_SSL" if self.username else "SSL" if self.ca_file or self.cert_file else "PLAINTEXT"
        return self.security or implied

    def topic_for(self, origin: str) -> str:
        return self.topic or "counterfoil." + re.sub(r"[^A-Za-z0-9.-]", "-", origin.replace("/", "."))

    def client_options(self) -> dict[str, Any]:
        options: dict[str, Any] = {"bootstrap_servers": self._addresses, "security_protocol": self.protocol}
        if "SSL" in self.protocol:
            options["ssl_context"] = self._tls()
        if "SASL" in self.protocol:
            options["sasl_mechanism"] = self.mechanism or "PLAIN"
            options["sasl_plain_username"], options["sasl_plain_password"] = self.username, self.password
        return options

    @property
    def _addresses(self) -> list[str]:
        return [address.strip() for address in self.brokers.split(",")]

    def _tls(self) -> ssl.SSLContext:
        if self.key_file and not self.cert_file:
            raise InvalidInput("COUNTERFOIL_KAFKA_KEY_FILE goes with COUNTERFOIL_KAFKA_CERT_FILE.")
        reading = self.ca_file
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
            if reading := self.cert_file:
                context.load_cert_chain(reading, self.key_file, password="")  # or it would ask the terminal
        except OSError as error:
            raise InvalidInput(f"{reading} cannot be used: {error.strerror}. Give unencrypted PEM files.") from None
        return context
