"""The credentials that the gateway holds or mints for agents."""
