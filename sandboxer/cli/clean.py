"""Finish and tidy up after runs whose launcher was killed. Every launch does the same.

sandboxer clean
"""

import os

from sandboxer import run
from sandboxer.cli.arguments import Arguments
from sandboxer.plan import OUR_ERROR
from sandboxer.policy.host import survey_host

MOST_WORDS = 0
OPTIONS = ()


def main(given: Arguments) -> int:
    run.take_over_process()
    finished, unfinished = run.finish_dead_runs(survey_host(dict(os.environ)))
    if finished:
        print(f"Finished {finished} killed run{'s' * (finished > 1)}.")
    elif not unfinished:
        print("Nothing to clean.")
    return OUR_ERROR if unfinished else 0
