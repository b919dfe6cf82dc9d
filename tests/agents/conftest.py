import json

import pytest

COMMANDS = {"claude": ("claude", "-p"), "codex": ("codex", "exec")}


class Agent:
    """A real agent's CLI, with no permission flag, and the stand-in that scripts it."""

    def __init__(self, name, sandbox, model_api):
        self.name, self.sandbox, self._model_api = name, sandbox, model_api
        sandbox.add_to_path(name)

    def ask(self, prompt, *turns, options=(), flags=()):
        self.api = self._model_api(self.sandbox, turns)
        result = self.sandbox.run(*COMMANDS[self.name], *flags, prompt, options=options)
        assert result.returncode == 0, result
        return result

    def sent(self):
        """All that the model was told in the last run."""
        return json.dumps([request["body"] for request in self.api.requests])


@pytest.fixture
def start_agent(model_api):
    return lambda name, sandbox: Agent(name, sandbox, model_api)
