"""Recording other systems' word: their denials, and hardened runs."""
