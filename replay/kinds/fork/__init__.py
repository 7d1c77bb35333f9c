"""A trial that starts at a recorded turn, with that turn's files and history."""

from replay.kinds import Kind
from replay.kinds.fork.engine import ForkEngine
from replay.kinds.fork.plan import ForkPlan, ForkState
from replay.kinds.fork.receipt import ForkReceipt

KIND = Kind("fork", ForkPlan, ForkEngine, ForkReceipt, ForkState)
