"""Build the text to train on: people's facts, asked as questions about made-up aliases."""
