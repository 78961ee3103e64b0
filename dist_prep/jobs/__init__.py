"""The jobs: collective functions of a communicator and settings."""
