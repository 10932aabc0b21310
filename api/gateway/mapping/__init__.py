"""Which action and resource a request stands for."""
