"""A cap means nothing if the command can reach a model API past the meter."""

from __future__ import annotations

from sandboxer import hosts
from sandboxer.messages import Refusal
from sandboxer.routes import Network

# Where a provider has a host for each region or customer, one example stands for them.
_MODEL_HOSTS = """
    api.anthropic.com  claude.ai  api.openai.com  chatgpt.com  openrouter.ai  api.x.ai  api.z.ai
    generativelanguage.googleapis.com  aiplatform.googleapis.com  api.mistral.ai  api.groq.com
    api.deepseek.com  api.together.xyz  api.fireworks.ai  api.cerebras.ai  api.cohere.com
    api.perplexity.ai  api.moonshot.ai  api.githubcopilot.com  router.huggingface.co
    bedrock-runtime.us-east-1.amazonaws.com  example.openai.azure.com
    example.services.ai.azure.com
""".split()  # noqa: SIM905
_MODEL_ENDINGS = (
    ".api.openai.com",
    ".openai.azure.com",
    ".services.ai.azure.com",
    "-aiplatform.googleapis.com",
)


def refuse_unmetered_hosts(network: Network) -> None:
    known = [(host, 443) for host in _MODEL_HOSTS]
    known += [(route.url.host, route.url.port) for route in network.models]
    for grant in network.allow:
        reached = [(host, port) for host, port in known if grant.grants(host, port)]
        if grant.host.endswith(_MODEL_ENDINGS) or "bedrock-runtime" in grant.host:
            reached.append((grant.host, grant.granted_ports[-1]))
        for host, port in reached:
            if not any(denial.covers(host, port) for denial in network.deny):
                raise Refusal(
                    f"{grant.layer} allows {hosts.authority(host, port)}, a model API that would "
                    "be reached past the meter; drop that grant or the cap (a model route needs "
                    "no grant)"
                )
