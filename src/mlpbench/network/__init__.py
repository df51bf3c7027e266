"""What a network is: its description, parameters, initial weights and files."""
