"""The code behind the `models` command: model APIs, a batch of prompts and a score."""
