"""A case's eager outcomes, and the two things that a replay may do instead of faulting."""

import dataclasses

from tests.fuzz.outcomes import difference
from tests.fuzz.running import EagerModule, Module


@dataclasses.dataclass
class Fault(Exception):
    """`call` is the position of the call that showed it, and `error` what the replay raised."""

    call: int
    text: str
    error: BaseException | None = None
    route: str = "trace"

    def __str__(self):
        return f"{self.route}, call {self.call}: {self.text}"


class Trial:
    def __init__(self, case, tally):
        self.case, self.tally = case, tally
        self.eager, self.traced = EagerModule(case), Module(case)
        outcomes = ((number, call, self.eager.run(call)) for number, call in enumerate(case.calls))
        # For each call that can be made: its position, itself, its eager outcome and that one's latitude.
        self.calls = [(number, call, *outcome) for number, call, outcome in outcomes if outcome]
        self._untouched = {}

    def require_same(self, number, got, want, latitude=None, ignoring=()):
        if latitude and latitude.in_values:
            self.tally["replays with latitude, not compared"] += 1
        elif found := difference(got, want, latitude, ignoring):
            raise Fault(number, found, got.error)
        else:
            self.tally["replays that raised alike" if want.error else "replays that returned alike"] += 1

    def require_no_change(self, number, got, with_state=True):
        key = number, with_state
        if key not in self._untouched:
            self._untouched[key] = self.traced.observe(lambda *_: None, self.case.calls[number], with_state)
        self._untouched[key].seen["error"] = got.seen["error"]
        if found := difference(got, self._untouched[key]):
            raise Fault(number, f"left a change behind, in {found}")

    def is_rejected(self, number, got, with_state=True):
        """Whether a guard failed, which must have changed nothing."""
        if got.seen["error"] != "GuardError":
            return False
        self.require_no_change(number, got, with_state)
        self.tally["guard failures that changed nothing"] += 1
        return True
