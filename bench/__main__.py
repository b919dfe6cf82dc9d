import importlib
import sys
import tempfile
from pathlib import Path

from bench.harness import Bench

SUITES = sorted({path.stem for path in Path(__file__).parent.glob("[a-z]*.py")} - {"harness"})

for name in sys.argv[1:] or SUITES:
    if name not in SUITES:
        sys.exit(f"there is no benchmark {name!r}; choose from {', '.join(SUITES)}")
    with tempfile.TemporaryDirectory(prefix="sandboxer-bench-") as folder:
        importlib.import_module(f"bench.{name}").main(Bench(Path(folder)))
