"""Accept the project's sandboxer.toml as it is now. After any change it must be trusted again.

sandboxer trust
"""

import os

from sandboxer.cli.arguments import Arguments
from sandboxer.messages import printable
from sandboxer.policy import layers, trust
from sandboxer.policy.host import survey_host

MOST_WORDS = 0
OPTIONS = ()


def main(given: Arguments) -> int:
    host = survey_host(dict(os.environ))
    file, project = layers.project_file(host), layers.load_project(host)
    trust.record(host, file, project)
    print(printable(f"Trusted {file}" if project else f"Going on without {file}"))
    for grant in trust.describe(project):
        print(" ", printable(grant))
    return 0
