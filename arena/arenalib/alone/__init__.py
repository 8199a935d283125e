"""Real clients, alone and with Paceline."""
