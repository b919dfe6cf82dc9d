"""Guards: what an agent should not do, within what the kernel lets it. No I/O happens here.

Each name loads on first use, so a caller pays only for the checkers that it takes.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from sandboxer.guard.boundary import BoundaryChecker as BoundaryChecker
    from sandboxer.guard.breaker import CircuitBreaker as CircuitBreaker
    from sandboxer.guard.claims import ClaimChecker as ClaimChecker
    from sandboxer.guard.command import CommandChecker as CommandChecker
    from sandboxer.guard.guardrail import Guardrail as Guardrail
    from sandboxer.guard.injection import InjectionChecker as InjectionChecker
    from sandboxer.guard.loop import LoopChecker as LoopChecker
    from sandboxer.guard.rules import RuleChecker as RuleChecker
    from sandboxer.guard.rules import TokenBudgetChecker as TokenBudgetChecker
    from sandboxer.guard.rules import ToolPolicyChecker as ToolPolicyChecker
    from sandboxer.guard.rules import WarnOnly as WarnOnly
    from sandboxer.guard.steps import Checker as Checker
    from sandboxer.guard.steps import Decision as Decision
    from sandboxer.guard.steps import Step as Step

_MODULES = {
    "BoundaryChecker": "boundary",
    "Checker": "steps",
    "CircuitBreaker": "breaker",
    "ClaimChecker": "claims",
    "CommandChecker": "command",
    "Decision": "steps",
    "Guardrail": "guardrail",
    "InjectionChecker": "injection",
    "LoopChecker": "loop",
    "RuleChecker": "rules",
    "Step": "steps",
    "TokenBudgetChecker": "rules",
    "ToolPolicyChecker": "rules",
    "WarnOnly": "rules",
}

if not TYPE_CHECKING:
    __all__ = list(_MODULES)

    def __getattr__(name):
        from importlib import import_module

        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
