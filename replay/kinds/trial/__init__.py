"""The real agent on the real task, several times on each backend."""

from replay.kinds import Kind
from replay.kinds.trial.engine import TrialEngine
from replay.kinds.trial.plan import TrialPlan, TrialState
from replay.kinds.trial.receipt import TrialReceipt

KIND = Kind("trial", TrialPlan, TrialEngine, TrialReceipt, TrialState)
